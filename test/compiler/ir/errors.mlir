// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @groups(%x: memref<1x6x4x4xf32>, %w: memref<8x2x1x1xf32>, %y: memref<1x8x4x4xf32>) {
  // expected-error @below {{channels do not match the weights in 4 groups}}
  nn.conv nchw ins(%x, %w : memref<1x6x4x4xf32>, memref<8x2x1x1xf32>) outs(%y : memref<1x8x4x4xf32>) {groups = 4 : si64}
  return
}

// -----

func.func @extent(%x: memref<1x1x4x4xf32>, %w: memref<1x1x3x3xf32>) {
  // expected-error @below {{output dimension 2 must be 2}}
  nn.conv nchw ins(%x, %w : memref<1x1x4x4xf32>, memref<1x1x3x3xf32>) outs(%x : memref<1x1x4x4xf32>)
  return
}

// -----

func.func @epilogue(%x: memref<2x2xi8>) {
  // expected-error @below {{epilogue must yield the output's element type}}
  nn.matmul ins(%x, %x : memref<2x2xi8>, memref<2x2xi8>) outs(%x : memref<2x2xi8>) epilogue {
  ^bb0(%sum: i32):
    nn.yield %sum : i32
  }
  return
}

// -----

func.func @weights(%x: memref<1x1x1x1x4xf32>, %y: memref<1x1x4xf32>) {
  // expected-error @below {{has weights exactly if it is a matmul or depthwise}}
  loop.tile matmul ins(%x : memref<1x1x1x1x4xf32>) outs(%y : memref<1x1x4xf32>)
  return
}
