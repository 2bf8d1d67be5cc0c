// RUN: ferrule-opt %s --convert-layout=planes | FileCheck %s

// CHECK-LABEL: func @few_filters
// CHECK-NOT: linalg.generic
// CHECK: nn.conv nchw
// CHECK-NOT: bias
// CHECK: arith.addf
func.func @few_filters(%x: tensor<1x9x2x32xf32>, %w: tensor<2x9x1x1xf32>, %b: tensor<2xf32>) -> tensor<1x2x2x32xf32> {
  %out = tensor.empty() : tensor<1x2x2x32xf32>
  %y = nn.conv nchw ins(%x, %w : tensor<1x9x2x32xf32>, tensor<2x9x1x1xf32>) bias(%b : tensor<2xf32>)
      outs(%out : tensor<1x2x2x32xf32>) -> tensor<1x2x2x32xf32>
  return %y : tensor<1x2x2x32xf32>
}

// The second layer wants its channels last, so the first might as well write them so.
// CHECK-LABEL: func @chain
// CHECK-COUNT-2: nn.conv nhwc
func.func @chain(%x: tensor<1x8x2x32xf32>, %w: tensor<8x8x1x1xf32>) -> tensor<1x8x2x32xf32> {
  %out = tensor.empty() : tensor<1x8x2x32xf32>
  %y = nn.conv nchw ins(%x, %w : tensor<1x8x2x32xf32>, tensor<8x8x1x1xf32>)
      outs(%out : tensor<1x8x2x32xf32>) -> tensor<1x8x2x32xf32>
  %z = nn.conv nchw ins(%y, %w : tensor<1x8x2x32xf32>, tensor<8x8x1x1xf32>)
      outs(%out : tensor<1x8x2x32xf32>) -> tensor<1x8x2x32xf32>
  return %z : tensor<1x8x2x32xf32>
}
