// RUN: ferrule-opt %s --split-input-file --expand-planar-pools | FileCheck %s

// CHECK-LABEL: func @mean
// CHECK: arith.constant -147 : i32
// CHECK: linalg.generic {{.*}} "reduction", "reduction"]
func.func @mean(%x: tensor<1x2x7x7xi8>, %to: tensor<1x2x1x1xi32>) -> tensor<1x2x1x1xi32> {
  %y = nn.pool sum nchw ins(%x : tensor<1x2x7x7xi8>) outs(%to : tensor<1x2x1x1xi32>)
    {input_zero_point = 3 : si64} -> tensor<1x2x1x1xi32>
  return %y : tensor<1x2x1x1xi32>
}

// -----

// CHECK-LABEL: func @window
// CHECK: tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 0, 0]
// CHECK-COUNT-3: tensor.extract_slice {{.*}} [1, 1, 2, 1] {{.*}} to tensor<1x2x4x9xi8>
// CHECK-COUNT-3: tensor.extract_slice {{.*}} [1, 1, 1, 2] {{.*}} to tensor<1x2x4x4xi8>
// CHECK-NOT: nn.pool
func.func @window(%x: tensor<1x2x8x8xi8>, %to: tensor<1x2x4x4xi8>) -> tensor<1x2x4x4xi8> {
  %y = nn.pool max nchw ins(%x : tensor<1x2x8x8xi8>) outs(%to : tensor<1x2x4x4xi8>)
    {window = array<i64: 3, 3>, strides = array<i64: 2, 2>, pads = array<i64: 1, 1, 1, 1>}
    -> tensor<1x2x4x4xi8>
  return %y : tensor<1x2x4x4xi8>
}

// -----

// CHECK-LABEL: func @floats
// CHECK: nn.pool
func.func @floats(%x: tensor<1x2x7x7xf32>, %to: tensor<1x2x1x1xf32>) -> tensor<1x2x1x1xf32> {
  %y = nn.pool sum nchw ins(%x : tensor<1x2x7x7xf32>) outs(%to : tensor<1x2x1x1xf32>)
    -> tensor<1x2x1x1xf32>
  return %y : tensor<1x2x1x1xf32>
}
