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

// -----

// Four taps at a stride of two are two phases of two taps, which share one tile in a loop.
// CHECK-LABEL: func @phases
// CHECK: scf.for
// CHECK: loop.tile matmul ins({{.*}} memref<1x4x1x2x3xf32
// CHECK-NOT: loop.tile
func.func @phases(%x: memref<1x1x5x3xf32>, %w: memref<2x3x1x4xf32>, %y: memref<1x1x8x2xf32>) {
  nn.conv nhwc ins(%x, %w : memref<1x1x5x3xf32>, memref<2x3x1x4xf32>) outs(%y : memref<1x1x8x2xf32>)
    {input_dilations = array<i64: 1, 2>, pads = array<i64: 0, 1, 0, 1>}
  return
}

// -----

// One column would leave seven lanes idle, so the lanes take the terms in turn.
// CHECK-LABEL: func @along_lanes
// CHECK: loop.tile depthwise ins({{.*}} memref<1x4x8x1x8xf32
module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  func.func @along_lanes(%x: memref<4x64xf32>, %w: memref<64x1xf32>, %y: memref<4x1xf32>) {
    nn.matmul ins(%x, %w : memref<4x64xf32>, memref<64x1xf32>) outs(%y : memref<4x1xf32>)
    return
  }
}

// -----

// The dot product takes four weights side by side, which a layer arranges in scratch memory.
// CHECK-LABEL: func @packed_at_run_time
// CHECK: memref.alloc() {{.*}} memref<1x1x1x1x2x4x4xi8>
// CHECK: loop.scope
// CHECK: memref.store
// CHECK: loop.tile matmul {{.*}} weights({{.*}} memref<1x1x2x4x4xi8
module attributes {ferrule.target = "c_static -mcpu=cortex-a76"} {
  func.func @packed_at_run_time(%x: memref<2x8xi8>, %w: memref<8x3xi8>, %y: memref<2x3xi32>) {
    loop.scope "product" attributes {layer = {}} {
      nn.matmul ins(%x, %w : memref<2x8xi8>, memref<8x3xi8>) outs(%y : memref<2x3xi32>)
    }
    return
  }
}

// -----

// A Cortex-A53 adds two steps' products in 16 bits, unless a weight is -128.
// CHECK-LABEL: func @weight_bound
// CHECK: loop.tile matmul {{.*}} {weight_bound = 127 : i64}
// CHECK: loop.tile matmul {{.*}} {weight_bound = 255 : i64}
module attributes {ferrule.target = "c_static -mcpu=cortex-a53"} {
  memref.global "private" constant @symmetric : memref<2x4xi8> = dense<-127>
  memref.global "private" constant @least : memref<2x4xi8> = dense<-128>
  func.func @weight_bound(%x: memref<2x2xi8>, %y: memref<2x4xi32>) {
    %v = memref.get_global @symmetric : memref<2x4xi8>
    nn.matmul ins(%x, %v : memref<2x2xi8>, memref<2x4xi8>) outs(%y : memref<2x4xi32>)
    %w = memref.get_global @least : memref<2x4xi8>
    nn.matmul ins(%x, %w : memref<2x2xi8>, memref<2x4xi8>) outs(%y : memref<2x4xi32>)
    return
  }
}

// -----

// Small weights are summed in 16 bits. They need no registers, so the tile is four vectors wide.
// CHECK-LABEL: func @small_weights
// CHECK: loop.tile matmul {{.*}} outs({{.*}} memref<1x2x32xi32{{.*}} short_sum = 4
// CHECK: loop.tile matmul
// CHECK-NOT: short_sum
module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  memref.global "private" constant @small : memref<768x96xi8> = dense<32>
  memref.global "private" constant @large : memref<768x96xi8> = dense<65>
  func.func @small_weights(%x: memref<12x768xi8>, %y: memref<12x96xi32>) {
    %v = memref.get_global @small : memref<768x96xi8>
    nn.matmul ins(%x, %v : memref<12x768xi8>, memref<768x96xi8>) outs(%y : memref<12x96xi32>) {input_unsigned}
    %w = memref.get_global @large : memref<768x96xi8>
    nn.matmul ins(%x, %w : memref<12x768xi8>, memref<768x96xi8>) outs(%y : memref<12x96xi32>) {input_unsigned}
    return
  }
}

// -----

// On planes, the two filters are the tile's columns, and a row of the image is its weights.
// CHECK-LABEL: func @along_rows
// CHECK: loop.tile matmul ins({{.*}} memref<1x2x1x1x3xf32{{.*}} weights({{.*}} memref<1x1x3x32x1xf32
module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  func.func @along_rows(%x: memref<1x1x4x34xf32>, %w: memref<2x1x1x3xf32>, %y: memref<1x2x4x32xf32>) {
    nn.conv nchw ins(%x, %w : memref<1x1x4x34xf32>, memref<2x1x1x3xf32>) outs(%y : memref<1x2x4x32xf32>)
    return
  }
}

// -----

// The left half has its first tap in the border, and the right half its last.
// CHECK-LABEL: func @regions
// CHECK-COUNT-2: loop.tile matmul ins({{.*}} memref<1x4x1x2x3xf32
// CHECK-NOT: loop.tile
module {
  memref.global "private" constant @w : memref<1x3x1x3xf32> = dense<[[[[1.0, 2.0, 3.0]], [[4.0, 5.0, 6.0]], [[7.0, 8.0, 9.0]]]]>
  func.func @regions(%x: memref<1x1x16x3xf32>, %y: memref<1x1x8x1xf32>) {
    %w = memref.get_global @w : memref<1x3x1x3xf32>
    nn.conv nhwc ins(%x, %w : memref<1x1x16x3xf32>, memref<1x3x1x3xf32>) outs(%y : memref<1x1x8x1xf32>)
      {dilations = array<i64: 1, 4>, nn.padding = array<i64: 0, 4, 0, 4, 1, 16>}
    return
  }
}
