// RUN: ferrule-opt %s --split-input-file --common-subexpr-elim --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: %[[SUM:.+]] = arith.addi {{.*}} loc(fused["first", "second"])
// CHECK-NEXT: memref.store %[[SUM]]
// CHECK-NEXT: memref.store %[[SUM]]
func.func @main(%b: memref<2xi32>, %x: i32, %y: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %first = arith.addi %x, %y : i32 loc("first")
  memref.store %first, %b[%c0] : memref<2xi32>
  %second = arith.addi %x, %y : i32 loc("second")
  memref.store %second, %b[%c1] : memref<2xi32>
  return
}

// -----

// CHECK-LABEL: func @keeps_declarations_and_loads_around_a_store
// CHECK-COUNT-2: memref.view
// CHECK-COUNT-2: memref.load
func.func @keeps_declarations_and_loads_around_a_store(%arena: memref<64xi8>, %v: i32) -> (i32, i32) {
  %c0 = arith.constant 0 : index
  %a = memref.view %arena[%c0][] : memref<64xi8> to memref<i32>
  %b = memref.view %arena[%c0][] : memref<64xi8> to memref<i32>
  %before = memref.load %a[] : memref<i32>
  memref.store %v, %b[] : memref<i32>
  %after = memref.load %a[] : memref<i32>
  return %before, %after : i32, i32
}

// -----

// CHECK-LABEL: func @main
// CHECK: arith.muli
// CHECK-NOT: arith.muli
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %again = memref.load %x[%i] : memref<16xi32>
    %a = arith.muli %v, %v : i32
    %b = arith.muli %again, %v : i32
    %r = arith.addi %a, %b : i32
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
