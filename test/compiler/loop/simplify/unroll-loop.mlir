// RUN: ferrule-opt %s --split-input-file --unroll-loop | FileCheck %s

// CHECK-LABEL: func @main
// CHECK-NOT: scf.for
// CHECK: memref.store %c1_i32, %arg0[%c0
// CHECK: memref.store %c1_i32, %arg0[%c1
func.func @main(%a: memref<2xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %k1 = arith.constant 1 : i32
  scf.for %i = %c0 to %c2 step %c1 {
    memref.store %k1, %a[%i] : memref<2xi32>
  } {loop.unroll}
  return
}

// -----

// RUN: ferrule-opt %s --split-input-file --unroll-loop="auto-max-step=2 explicit-unroll=false" \
// RUN:   | FileCheck %s --check-prefix=MARKED
// CHECK-LABEL: func @unmarked_or_open
// CHECK-COUNT-2: scf.for
// MARKED-LABEL: func @unmarked_or_open
// MARKED-COUNT-2: } {loop.unroll}
func.func @unmarked_or_open(%a: memref<?xi32>, %n: index, %v: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  scf.for %i = %c0 to %c2 step %c1 {
    memref.store %v, %a[%i] : memref<?xi32>
  }
  scf.for %i = %c0 to %n step %c1 {
    memref.store %v, %a[%i] : memref<?xi32>
  } {loop.unroll}
  return
}

// -----

// CHECK-LABEL: func @main
// CHECK: scf.for
// CHECK-NOT: scf.for
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %r, %other = scf.for %j = %c1 to %c8 step %c3 iter_args(%a = %v, %b = %v) -> (i32, i32) {
      %w = memref.load %x[%j] : memref<16xi32>
      %sum = arith.addi %a, %w : i32
      scf.yield %b, %sum : i32, i32
    } {loop.unroll}
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
