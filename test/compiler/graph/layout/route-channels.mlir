// RUN: ferrule-opt %s --route-channels | FileCheck %s

#id5 = affine_map<(i, j, k, l, m) -> (i, j, k, l, m)>
#swap = affine_map<(n, h, w, c, g) -> (n, h, w, g, c)>

// CHECK-LABEL: func @half_of_a_shuffle
// CHECK: %[[P:.*]] = tensor.extract_slice %arg0[0, 0, 0, 2] [1, 3, 3, 2]
// CHECK: %[[Q:.*]] = tensor.extract_slice %arg1[0, 0, 0, 2] [1, 3, 3, 2]
// CHECK: %[[BOTH:.*]] = tensor.concat dim(3) %[[P]], %[[Q]]
// CHECK: dense<{{.*}}1.0{{.*}}3.0{{.*}}2.0{{.*}}4.0
// CHECK: nn.conv nhwc ins(%[[BOTH]],
func.func @half_of_a_shuffle(%p: tensor<1x3x3x4xf32>, %q: tensor<1x3x3x4xf32>) -> tensor<1x3x3x1xf32> {
  %w = arith.constant dense<[[[[1.0]], [[2.0]], [[3.0]], [[4.0]]]]> : tensor<1x4x1x1xf32>
  %c = tensor.concat dim(3) %p, %q : (tensor<1x3x3x4xf32>, tensor<1x3x3x4xf32>) -> tensor<1x3x3x8xf32>
  %g = tensor.expand_shape %c [[0], [1], [2], [3, 4]] output_shape [1, 3, 3, 2, 4]
      : tensor<1x3x3x8xf32> into tensor<1x3x3x2x4xf32>
  %t_out = tensor.empty() : tensor<1x3x3x4x2xf32>
  %t = linalg.generic {indexing_maps = [#swap, #id5], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]}
      ins(%g : tensor<1x3x3x2x4xf32>) outs(%t_out : tensor<1x3x3x4x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    linalg.yield %a : f32
  } -> tensor<1x3x3x4x2xf32>
  %s = tensor.collapse_shape %t [[0], [1], [2], [3, 4]] : tensor<1x3x3x4x2xf32> into tensor<1x3x3x8xf32>
  %half = tensor.extract_slice %s[0, 0, 0, 4] [1, 3, 3, 4] [1, 1, 1, 1] : tensor<1x3x3x8xf32> to tensor<1x3x3x4xf32>
  %y_out = tensor.empty() : tensor<1x3x3x1xf32>
  %y = nn.conv nhwc ins(%half, %w : tensor<1x3x3x4xf32>, tensor<1x4x1x1xf32>)
      outs(%y_out : tensor<1x3x3x1xf32>) -> tensor<1x3x3x1xf32>
  return %y : tensor<1x3x3x1xf32>
}

// CHECK-LABEL: func @groups_fix_the_order
// CHECK: linalg.generic
func.func @groups_fix_the_order(%p: tensor<1x3x3x4xf32>, %q: tensor<1x3x3x4xf32>) -> tensor<1x3x3x2xf32> {
  %w = arith.constant dense<1.0> : tensor<2x2x1x1xf32>
  %c = tensor.concat dim(3) %p, %q : (tensor<1x3x3x4xf32>, tensor<1x3x3x4xf32>) -> tensor<1x3x3x8xf32>
  %g = tensor.expand_shape %c [[0], [1], [2], [3, 4]] output_shape [1, 3, 3, 2, 4]
      : tensor<1x3x3x8xf32> into tensor<1x3x3x2x4xf32>
  %t_out = tensor.empty() : tensor<1x3x3x4x2xf32>
  %t = linalg.generic {indexing_maps = [#swap, #id5], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]}
      ins(%g : tensor<1x3x3x2x4xf32>) outs(%t_out : tensor<1x3x3x4x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    linalg.yield %a : f32
  } -> tensor<1x3x3x4x2xf32>
  %s = tensor.collapse_shape %t [[0], [1], [2], [3, 4]] : tensor<1x3x3x4x2xf32> into tensor<1x3x3x8xf32>
  %half = tensor.extract_slice %s[0, 0, 0, 4] [1, 3, 3, 4] [1, 1, 1, 1] : tensor<1x3x3x8xf32> to tensor<1x3x3x4xf32>
  %y_out = tensor.empty() : tensor<1x3x3x2xf32>
  %y = nn.conv nhwc ins(%half, %w : tensor<1x3x3x4xf32>, tensor<2x2x1x1xf32>)
      outs(%y_out : tensor<1x3x3x2xf32>) {groups = 2 : si64} -> tensor<1x3x3x2xf32>
  return %y : tensor<1x3x3x2xf32>
}
