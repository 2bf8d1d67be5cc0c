// RUN: ferrule-opt %s --split-input-file --narrow-data-type=target-bits=32 | FileCheck %s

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

// CHECK-LABEL: func @unbounded_or_a_large_index
// CHECK-NOT: i32
func.func @unbounded_or_a_large_index(%a: memref<?xf32>, %n: index, %v: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  scf.for %i = %c0 to %n step %c1 {
    memref.store %v, %a[%i] : memref<?xf32>
  }
  scf.for %i = %c0 to %c4 step %c1 {
    %at = affine.apply affine_map<()[i] -> ((i * 1000000007) mod 9)>()[%i]
    memref.store %v, %a[%at] : memref<?xf32>
  }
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
