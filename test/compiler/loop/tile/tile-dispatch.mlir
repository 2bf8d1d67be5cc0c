// RUN: ferrule-opt %s --split-input-file --tile-dispatch | FileCheck %s

// A move of a whole tile, which is the maximum over a window of one element.
// CHECK-LABEL: func @main
// CHECK: loop.scope "max_f32_1x1x4"
// CHECK: loop.tile max {{.*}}microkernel = "fr_tile_max_f32"
// CHECK: scf.for
// CHECK: memref.store
// CHECK: {{loop.unroll}}
func.func @main(%x: memref<1x1x1x1x4xf32>, %a: memref<1x1x4xf32>) {
  loop.tile max ins(%x : memref<1x1x1x1x4xf32>) outs(%a : memref<1x1x4xf32>) epilogue {
  ^bb0(%element: f32):
    %zero = arith.constant 0.0 : f32
    nn.yield %zero : f32
  }
  return
}

// -----

// CHECK-LABEL: func @long_sum
// CHECK: memref.alloca() {loop.name = "totals"} : memref<8xf64>
// CHECK: scf.for %{{.+}} to %c4
// CHECK: loop.tile matmul ins(%{{.+}} : memref<1x2x1x1x2048xf32
// CHECK-NOT: bias
// CHECK-SAME: microkernel = "fr_tile_matmul_f32"
// CHECK: arith.addf {{.*}} : f64
// CHECK: arith.addf {{.*}} : f32
func.func @long_sum(%x: memref<1x2x1x1x8192xf32>, %w: memref<1x1x8192x4x1xf32>, %b: memref<4xf32>, %y: memref<1x2x4xf32>) {
  loop.tile matmul ins(%x : memref<1x2x1x1x8192xf32>) weights(%w : memref<1x1x8192x4x1xf32>)
    bias(%b : memref<4xf32>) outs(%y : memref<1x2x4xf32>)
  return
}

// -----

// CHECK-LABEL: func @epilogue
// CHECK: loop.scope "matmul_f32_1x2x4"
// CHECK: memref.alloca() {loop.name = "sums"}
// CHECK: loop.tile matmul {{.*}}microkernel = "fr_tile_matmul_f32"
// CHECK: scf.for
// CHECK: arith.negf
// CHECK: loop.vectorize
func.func @epilogue(%x: memref<1x2x1x1x8xf32>, %w: memref<1x1x8x4x1xf32>, %y: memref<1x2x4xf32>) {
  loop.tile matmul ins(%x : memref<1x2x1x1x8xf32>) weights(%w : memref<1x1x8x4x1xf32>)
    outs(%y : memref<1x2x4xf32>) epilogue {
  ^bb0(%sum: f32):
    %0 = arith.negf %sum : f32
    nn.yield %0 : f32
  }
  return
}

// -----

// CHECK: ferrule.declined = {{.*}} "runs as plain loops: no kernel takes its types and zero point"
// CHECK-LABEL: func @no_kernel
// CHECK: loop.tile matmul
// CHECK-NOT: microkernel
func.func @no_kernel(%x: memref<1x2x1x1x8xf64>, %w: memref<1x1x8x4x1xf64>, %y: memref<1x2x4xf64>) {
  loop.tile matmul ins(%x : memref<1x2x1x1x8xf64>) weights(%w : memref<1x1x8x4x1xf64>)
    outs(%y : memref<1x2x4xf64>)
  return
}

// -----

// The kernel's arrays hold 32 accumulators, and this tile has 33.
// CHECK: runs as plain loops: its tile is larger than the kernel holds
// CHECK-LABEL: func @too_large
// CHECK-NOT: microkernel
func.func @too_large(%x: memref<1x11x1x1x8xf32>, %w: memref<1x1x8x3x1xf32>, %y: memref<1x11x3xf32>) {
  loop.tile matmul ins(%x : memref<1x11x1x1x8xf32>) weights(%w : memref<1x1x8x3x1xf32>)
    outs(%y : memref<1x11x3xf32>)
  return
}

// -----

// The 8-bit kernel loads vectors of eight weights, and would read past these five.
// CHECK: runs as plain loops: its weights do not fill whole vectors
// CHECK-LABEL: func @unpadded
// CHECK-NOT: microkernel
module attributes {ferrule.target = "c_static -mcpu=c7x"} {
  func.func @unpadded(%x: memref<1x2x1x1x8xi8>, %w: memref<1x1x8x5x1xi8>, %y: memref<1x2x5xi32>) {
    loop.tile matmul ins(%x : memref<1x2x1x1x8xi8>) weights(%w : memref<1x1x8x5x1xi8>)
      outs(%y : memref<1x2x5xi32>)
    return
  }
}

// -----

// CHECK-LABEL: func @main
// CHECK: microkernel = "fr_tile_matmul_f32"
func.func @main(%x: memref<1x2x1x1x8xf32>, %w: memref<1x1x8x4x1xf32>, %y: memref<1x2x4xf32> {ferrule.output}) {
  loop.tile matmul ins(%x : memref<1x2x1x1x8xf32>) weights(%w : memref<1x1x8x4x1xf32>)
    outs(%y : memref<1x2x4xf32>) epilogue {
  ^bb0(%sum: f32):
    %0 = math.absf %sum : f32
    nn.yield %0 : f32
  }
  return
}
