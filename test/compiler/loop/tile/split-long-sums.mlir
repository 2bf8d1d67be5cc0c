// RUN: ferrule-opt %s --split-input-file --split-long-sums | FileCheck %s

// CHECK-LABEL: func @row
// CHECK: memref.alloca() {loop.name = "totals"} : memref<1xf64>
// CHECK: scf.for %{{.+}} to %c8
// CHECK: linalg.reduce {{.*}} ins(%{{.+}} : memref<256xf32
// CHECK: arith.addf {{.*}} : f64
// CHECK: arith.truncf
func.func @row(%x: memref<2048xf32>, %y: memref<f32>) {
  linalg.reduce { arith.addf } ins(%x : memref<2048xf32>) outs(%y : memref<f32>) dimensions = [0]
  return
}

// -----

// Neighbouring columns are summed together, and a block takes as many whole inner axes as fit.
// CHECK-LABEL: func @columns
// CHECK: memref.alloca() {loop.name = "totals"} : memref<16xf64>
// CHECK: linalg.reduce {{.*}} ins(%{{.+}} : memref<4x64x16xf32
func.func @columns(%x: memref<100x64x32xf32>, %y: memref<32xf32>) {
  linalg.reduce { arith.addf } ins(%x : memref<100x64x32xf32>) outs(%y : memref<32xf32>) dimensions = [0, 1]
  return
}

// -----

// CHECK-LABEL: func @short_or_no_sum
// CHECK-NOT: scf.for
func.func @short_or_no_sum(%x: memref<1024xf32>, %long: memref<2048xf32>, %y: memref<f32>) {
  linalg.reduce { arith.addf } ins(%x : memref<1024xf32>) outs(%y : memref<f32>) dimensions = [0]
  linalg.reduce { arith.maximumf } ins(%long : memref<2048xf32>) outs(%y : memref<f32>) dimensions = [0]
  linalg.reduce ins(%long : memref<2048xf32>) outs(%y : memref<f32>) dimensions = [0] (%term: f32, %sum: f32) {
    %doubled = arith.addf %sum, %sum : f32
    %next = arith.addf %doubled, %term : f32
    linalg.yield %next : f32
  }
  return
}

// -----

// CHECK-LABEL: func @varying
// CHECK: scf.if
// CHECK: f64
// CHECK: } else {
// CHECK-NEXT: linalg.reduce {{.*}} ins(%arg0
func.func @varying(%x: memref<?xf32>, %y: memref<f32>) {
  linalg.reduce { arith.addf } ins(%x : memref<?xf32>) outs(%y : memref<f32>) dimensions = [0]
  return
}
