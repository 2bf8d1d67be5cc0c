// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --force-narrow-index-to-int32 | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: scf.for %{{.+}} = %c0_i32 to %c4_i32 step %c1_i32 : i32
func.func @main(%a: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %one = arith.constant 1.0 : f32
  scf.for %i = %c0 to %c4 step %c1 {
    memref.store %one, %a[%i] : memref<4xf32>
  }
  return
}

// -----

// CHECK-LABEL: func @needs_no_proof_and_keeps_a_wide_variable
// CHECK: memref.alloca() : memref<i64>
// CHECK: arith.trunci %arg0 : i64 to i32
// CHECK: scf.for {{.*}} : i32
// CHECK: scf.for {{.*}} : i16
func.func @needs_no_proof_and_keeps_a_wide_variable(%n: i64, %short: i16, %out: memref<i16>) {
  %one = arith.constant 1 : i64
  %last = memref.alloca() : memref<i64>
  scf.for %i = %one to %n step %one : i64 {
    memref.store %i, %last[] : memref<i64>
  }
  scf.for %i = %short to %short step %short : i16 {
    memref.store %i, %out[] : memref<i16>
  }
  return
}

// -----

// expected-error @below {{an argument holds wider integers}}
func.func @wide_argument(%a: memref<4xi64>) {
  return
}

// -----

// CHECK-LABEL: func @main
// CHECK-COUNT-2: scf.for {{.*}} : i32 {
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %r = scf.for %j = %c0 to %i step %c1 iter_args(%sum = %v) -> i32 {
      %at = affine.apply affine_map<()[i, j] -> ((i * 5 - j * 7) mod 16)>()[%i, %j]
      %w = memref.load %x[%at] : memref<16xi32>
      %next = arith.addi %sum, %w : i32
      scf.yield %next : i32
    }
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
