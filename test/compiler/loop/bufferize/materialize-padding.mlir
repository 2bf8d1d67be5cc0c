// RUN: ferrule-opt %s --split-input-file --materialize-padding | FileCheck %s

// The border holds the zero point, which then moves into the bias: 10 - 3 * (9 * 2) = -44.
// CHECK-LABEL: func @zero_point
// CHECK: %[[ZERO:.+]] = arith.constant 3 : i8
// CHECK: %[[PADDED:.+]] = tensor.pad %arg0 low[0, 1, 1, 0] high[0, 1, 1, 0]
// CHECK: tensor.yield %[[ZERO]]
// CHECK: %[[BIAS:.+]] = arith.constant dense<-44>
// CHECK: nn.conv nhwc ins(%[[PADDED]], {{.*}} bias(%[[BIAS]]
// CHECK-NOT: {{pads|input_zero_point}}
func.func @zero_point(%x: tensor<1x4x4x1xi8>, %y: tensor<1x4x4x1xi32>) -> tensor<1x4x4x1xi32> {
  %w = arith.constant dense<2> : tensor<1x1x3x3xi8>
  %b = arith.constant dense<10> : tensor<1xi32>
  %0 = nn.conv nhwc ins(%x, %w : tensor<1x4x4x1xi8>, tensor<1x1x3x3xi8>) bias(%b : tensor<1xi32>)
    outs(%y : tensor<1x4x4x1xi32>) {input_zero_point = 3 : si64, pads = array<i64: 1, 1, 1, 1>}
    -> tensor<1x4x4x1xi32>
  return %0 : tensor<1x4x4x1xi32>
}

// -----

// CHECK-LABEL: func @shared
// CHECK: %[[PADDED:.+]] = tensor.pad %arg0 low[0, 2, 2, 0] high[0, 2, 2, 0]
// CHECK-NOT: tensor.pad
// CHECK: tensor.extract_slice %[[PADDED]][0, 1, 1, 0] [1, 6, 6, 1]
// CHECK: nn.conv nhwc ins(%[[PADDED]]
!image = tensor<1x4x4x1xf32>
func.func @shared(%x: !image, %y: !image, %w3: tensor<1x1x3x3xf32>, %w5: tensor<1x1x5x5xf32>) -> (!image, !image) {
  %0 = nn.conv nhwc ins(%x, %w3 : !image, tensor<1x1x3x3xf32>) outs(%y : !image)
    {pads = array<i64: 1, 1, 1, 1>} -> !image
  %1 = nn.conv nhwc ins(%x, %w5 : !image, tensor<1x1x5x5xf32>) outs(%y : !image)
    {pads = array<i64: 2, 2, 2, 2>} -> !image
  return %0, %1 : !image, !image
}

// -----

// This target multiplies unsigned bytes. Weights that are not constant keep the zero point.
// CHECK-LABEL: func @sign
// CHECK: arith.xori
// CHECK: nn.matmul {{.*}} {input_unsigned, input_zero_point = 128 : si64}
module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  func.func @sign(%x: tensor<2x2xi8>, %y: tensor<2x2xi32>) -> tensor<2x2xi32> {
    %0 = nn.matmul ins(%x, %x : tensor<2x2xi8>, tensor<2x2xi8>) outs(%y : tensor<2x2xi32>) -> tensor<2x2xi32>
    return %0 : tensor<2x2xi32>
  }
}
