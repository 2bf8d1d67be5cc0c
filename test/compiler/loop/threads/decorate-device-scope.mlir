// RUN: ferrule-opt %s --split-input-file --decorate-device-scope | FileCheck %s

// CHECK-LABEL: func @main
// CHECK-NEXT: loop.device {
// CHECK-NEXT: memref.store
// CHECK-NEXT: }
func.func @main(%a: memref<i32>, %x: i32) {
  memref.store %x, %a[] : memref<i32>
  return
}

// -----

// CHECK-LABEL: func @wrapped
// CHECK-NEXT: loop.device
// CHECK-NOT: loop.device
func.func @wrapped(%a: memref<i32>, %x: i32) {
  loop.device {
    memref.store %x, %a[] : memref<i32>
  }
  return
}
func.func @gives_a_value(%x: i32) -> i32 {
  return %x : i32
}

// -----

// CHECK-LABEL: func @main
// CHECK-NEXT: loop.device
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %r = arith.muli %v, %v : i32
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
