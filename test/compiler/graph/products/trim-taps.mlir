// RUN: ferrule-opt %s --trim-taps | FileCheck %s

// CHECK-LABEL: func @wide
// CHECK: arith.constant dense<2.0{{.*}}> : tensor<1x1x1x1xf32>
// CHECK: nn.conv
// CHECK-NOT: pads = array<i64: 0, 4
func.func @wide(%x: tensor<1x1x1x4xf32>, %out: tensor<1x1x1x4xf32>) -> tensor<1x1x1x4xf32> {
  %w = arith.constant dense<[[[[1.0, 2.0, 3.0]]]]> : tensor<1x1x1x3xf32>
  %y = nn.conv nchw ins(%x, %w : tensor<1x1x1x4xf32>, tensor<1x1x1x3xf32>) outs(%out : tensor<1x1x1x4xf32>)
      {dilations = array<i64: 1, 4>, pads = array<i64: 0, 4, 0, 4>} -> tensor<1x1x1x4xf32>
  return %y : tensor<1x1x1x4xf32>
}

// One more column, and each outer tap reaches the image once.
// CHECK-LABEL: func @reaches
// CHECK: nn.conv {{.*}} tensor<1x1x1x3xf32>) {{.*}} pads = array<i64: 0, 4, 0, 4>
func.func @reaches(%x: tensor<1x1x1x5xf32>, %out: tensor<1x1x1x5xf32>) -> tensor<1x1x1x5xf32> {
  %w = arith.constant dense<[[[[1.0, 2.0, 3.0]]]]> : tensor<1x1x1x3xf32>
  %y = nn.conv nchw ins(%x, %w : tensor<1x1x1x5xf32>, tensor<1x1x1x3xf32>) outs(%out : tensor<1x1x1x5xf32>)
      {dilations = array<i64: 1, 4>, pads = array<i64: 0, 4, 0, 4>} -> tensor<1x1x1x5xf32>
  return %y : tensor<1x1x1x5xf32>
}
