// RUN: ferrule-opt %s --split-input-file --skip-assert | FileCheck %s

// CHECK-LABEL: func @main
// CHECK-NOT: {{arith.cmpi|loop.assert}}
// CHECK: memref.store
func.func @main(%a: memref<1xi32>, %n: i32) {
  %c0 = arith.constant 0 : index
  %k0 = arith.constant 0 : i32
  %k1 = arith.constant 1 : i32
  %positive = arith.cmpi sgt, %n, %k0 : i32
  loop.assert %positive, "RuntimeError", "positive extent required"
  memref.store %k1, %a[%c0] : memref<1xi32>
  return
}

// -----

// CHECK-LABEL: func @a_branch_is_no_assertion
// CHECK: scf.if
func.func @a_branch_is_no_assertion(%a: memref<i1>, %ok: i1) {
  scf.if %ok {
    memref.store %ok, %a[] : memref<i1>
  }
  return
}

// -----

// CHECK-LABEL: func @main
// CHECK-NOT: loop.assert
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %k12345 = arith.constant 12345 : i32
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %ok = arith.cmpi ne, %v, %k12345 : i32
    loop.assert %ok, "ValueError", "x must be something else" got %v : i32
    %r = arith.addi %v, %v : i32
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
