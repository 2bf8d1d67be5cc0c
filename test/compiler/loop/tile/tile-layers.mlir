// RUN: ferrule-opt %s --split-input-file --tile-layers | FileCheck %s

// Five products make a group of four and one more, which takes the last slot of the second group.
// CHECK: memref.global {{.*}} memref<1x1x1x2x4x4xi8> = dense<
// CHECK-SAME{LITERAL}: [[1, 2, 3, 4], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]], [[0, 0, 0, 5], [0, 0, 0, 0],
// CHECK-LABEL: func @packed
// CHECK: loop.tile matmul ins({{.*}} memref<1x2x1x1x5xi8
module attributes {ferrule.target = "c_static -mcpu=cortex-a76"} {
  memref.global "private" constant @w : memref<5x1xi8> = dense<[[1], [2], [3], [4], [5]]>
  func.func @packed(%x: memref<2x5xi8>, %y: memref<2x1xi32>) {
    %w = memref.get_global @w : memref<5x1xi8>
    nn.matmul ins(%x, %w : memref<2x5xi8>, memref<5x1xi8>) outs(%y : memref<2x1xi32>)
    return
  }
}

// -----

// No tile divides 37 rows, so the last one is moved back and skips what is written.
// CHECK-LABEL: func @overlap
// CHECK: affine.min
// CHECK: loop.tile matmul {{.*}} skip(
func.func @overlap(%x: memref<37x8xf32>, %w: memref<8x4xf32>, %y: memref<37x4xf32>) {
  nn.matmul ins(%x, %w : memref<37x8xf32>, memref<8x4xf32>) outs(%y : memref<37x4xf32>)
  return
}

// -----

// A pool is never padded: its window is clipped to the image.
// CHECK-LABEL: func @pool
// CHECK: loop.tile max ins({{.*}} memref<1x1x?x?x2xf32
func.func @pool(%x: memref<1x4x4x2xf32>, %y: memref<1x4x4x2xf32>) {
  nn.pool max nhwc ins(%x : memref<1x4x4x2xf32>) outs(%y : memref<1x4x4x2xf32>)
    {window = array<i64: 3, 3>, pads = array<i64: 1, 1, 1, 1>}
  return
}

// -----

// CHECK: ferrule.declined = {{.*}} "runs as plain loops: its layout is not channels-last"
// CHECK-LABEL: func @planar
// CHECK-NEXT: nn.pool
func.func @planar(%x: memref<1x2x4x4xf32>, %y: memref<1x2x1x1xf32>) {
  nn.pool sum nchw ins(%x : memref<1x2x4x4xf32>) outs(%y : memref<1x2x1x1xf32>)
  return
}
