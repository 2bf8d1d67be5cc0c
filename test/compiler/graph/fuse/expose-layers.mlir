// RUN: ferrule-opt %s --tag-layers --convert-layout --fuse-epilogues --expose-layers | FileCheck %s

#id4 = affine_map<(i, j, k, l) -> (i, j, k, l)>

// CHECK-LABEL: func @main
// CHECK-SAME: -> (tensor<1x2x3x4xf32>, tensor<1x2x3x4xf32>, tensor<1x2x3x4xf32>)
// CHECK-NOT: name = "first"
// CHECK-SAME: name = "relu"
// CHECK-SAME: name = "second"
// CHECK: epilogue
// CHECK-NOT: ferrule.equals
func.func @main(%x: tensor<1x2x3x4xf32>, %w: tensor<2x2x1x1xf32>) -> tensor<1x2x3x4xf32> {
  %p_out = tensor.empty() : tensor<1x2x3x4xf32>
  %p = nn.conv nchw ins(%x, %w : tensor<1x2x3x4xf32>, tensor<2x2x1x1xf32>)
      outs(%p_out : tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> loc("first")
  %relu_out = tensor.empty() : tensor<1x2x3x4xf32>
  %relu = linalg.generic {indexing_maps = [#id4, #id4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%p : tensor<1x2x3x4xf32>) outs(%relu_out : tensor<1x2x3x4xf32>) {
  ^bb0(%a: f32, %out: f32):
    %zero = arith.constant 0.0 : f32
    %r = arith.maximumf %a, %zero : f32
    linalg.yield %r : f32
  } -> tensor<1x2x3x4xf32> loc("relu")
  %y_out = tensor.empty() : tensor<1x2x3x4xf32>
  %y = nn.conv nchw ins(%relu, %w : tensor<1x2x3x4xf32>, tensor<2x2x1x1xf32>)
      outs(%y_out : tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> loc("second")
  return %y : tensor<1x2x3x4xf32>
}
