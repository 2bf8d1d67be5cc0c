// RUN: ferrule-opt %s --convert-layout | FileCheck %s

#id4 = affine_map<(i, j, k, l) -> (i, j, k, l)>

// CHECK-LABEL: func @one_copy_at_each_end
// CHECK: %[[X:.*]] = linalg.generic {{.*}} ins(%arg0 :
// CHECK: nn.conv nhwc ins(%[[X]],
// CHECK: nn.conv nhwc ins(%[[X]],
// CHECK: arith.addf
// CHECK: } -> tensor<1x3x4x2xf32>
// CHECK: tensor.concat dim(3)
// CHECK: } -> tensor<1x4x3x4xf32>
// CHECK-NEXT: return
func.func @one_copy_at_each_end(%x: tensor<1x2x3x4xf32>, %w: tensor<2x2x1x1xf32>) -> tensor<1x4x3x4xf32> {
  %p_out = tensor.empty() : tensor<1x2x3x4xf32>
  %p = nn.conv nchw ins(%x, %w : tensor<1x2x3x4xf32>, tensor<2x2x1x1xf32>)
      outs(%p_out : tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32>
  %q_out = tensor.empty() : tensor<1x2x3x4xf32>
  %q = nn.conv nchw ins(%x, %w : tensor<1x2x3x4xf32>, tensor<2x2x1x1xf32>)
      outs(%q_out : tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32>
  %s_out = tensor.empty() : tensor<1x2x3x4xf32>
  %s = linalg.generic {indexing_maps = [#id4, #id4, #id4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%p, %q : tensor<1x2x3x4xf32>, tensor<1x2x3x4xf32>) outs(%s_out : tensor<1x2x3x4xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<1x2x3x4xf32>
  %y = tensor.concat dim(1) %s, %p : (tensor<1x2x3x4xf32>, tensor<1x2x3x4xf32>) -> tensor<1x4x3x4xf32>
  return %y : tensor<1x4x3x4xf32>
}

// CHECK-LABEL: func @channels_last_model_needs_no_copy
// CHECK-NOT: linalg.
// CHECK: nn.conv nhwc ins(%arg0,
// CHECK-NEXT: return
func.func @channels_last_model_needs_no_copy(%x: tensor<1x3x4x2xf32>, %w: tensor<2x2x1x1xf32>) -> tensor<1x3x4x2xf32> {
  %t_out = tensor.empty() : tensor<1x2x3x4xf32>
  %t = linalg.transpose ins(%x : tensor<1x3x4x2xf32>) outs(%t_out : tensor<1x2x3x4xf32>) permutation = [0, 3, 1, 2]
  %p_out = tensor.empty() : tensor<1x2x3x4xf32>
  %p = nn.conv nchw ins(%t, %w : tensor<1x2x3x4xf32>, tensor<2x2x1x1xf32>)
      outs(%p_out : tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32>
  %y_out = tensor.empty() : tensor<1x3x4x2xf32>
  %y = linalg.transpose ins(%p : tensor<1x2x3x4xf32>) outs(%y_out : tensor<1x3x4x2xf32>) permutation = [0, 2, 3, 1]
  return %y : tensor<1x3x4x2xf32>
}

// CHECK-LABEL: func @flatten_permutes_the_weights
// CHECK-NOT: linalg.
// CHECK: dense<{{\[}}[0.000000e+00], [2.000000e+00], [1.000000e+00], [3.000000e+00]]>
// CHECK-NOT: linalg.
// CHECK: nn.matmul
func.func @flatten_permutes_the_weights(%x: tensor<1x1x2x2xf32>) -> tensor<1x1xf32> {
  %w = arith.constant dense<[[0.0], [1.0], [2.0], [3.0]]> : tensor<4x1xf32>
  %t_out = tensor.empty() : tensor<1x2x1x2xf32>
  %t = linalg.transpose ins(%x : tensor<1x1x2x2xf32>) outs(%t_out : tensor<1x2x1x2xf32>) permutation = [0, 3, 1, 2]
  %f = tensor.collapse_shape %t [[0], [1, 2, 3]] : tensor<1x2x1x2xf32> into tensor<1x4xf32>
  %y_out = tensor.empty() : tensor<1x1xf32>
  %y = nn.matmul ins(%f, %w : tensor<1x4xf32>, tensor<4x1xf32>)
      outs(%y_out : tensor<1x1xf32>) -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}

// CHECK-LABEL: func @single_pixels_need_no_copy
// CHECK-NOT: linalg.
// CHECK: nn.conv nhwc
// CHECK-NOT: linalg.
func.func @single_pixels_need_no_copy(%x: tensor<1x2x1x1xf32>, %w: tensor<2x2x1x1xf32>) -> tensor<1x2x1x1xf32> {
  %y_out = tensor.empty() : tensor<1x2x1x1xf32>
  %y = nn.conv nchw ins(%x, %w : tensor<1x2x1x1xf32>, tensor<2x2x1x1xf32>)
      outs(%y_out : tensor<1x2x1x1xf32>) -> tensor<1x2x1x1xf32>
  return %y : tensor<1x2x1x1xf32>
}

// CHECK-LABEL: func @output_is_enlarged_after_its_transposition
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<1x2x2x3xf32>) outs({{.*}} : tensor<1x3x2x2xf32>)
// CHECK: %[[Y:.*]] = linalg.generic {{.*}} outs({{.*}} : tensor<1x3x2x8xf32>)
// CHECK-NOT: linalg.generic
// CHECK: return %[[Y]]
func.func @output_is_enlarged_after_its_transposition(%x: tensor<1x2x2x3xf32>) -> tensor<1x3x2x8xf32> {
  %four = arith.constant 4 : index
  %t_out = tensor.empty() : tensor<1x3x2x2xf32>
  %t = linalg.transpose ins(%x : tensor<1x2x2x3xf32>) outs(%t_out : tensor<1x3x2x2xf32>) permutation = [0, 3, 1, 2]
  %y_out = tensor.empty() : tensor<1x3x2x8xf32>
  %y = linalg.generic {indexing_maps = [#id4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      outs(%y_out : tensor<1x3x2x8xf32>) {
  ^bb0(%unused: f32):
    %n = linalg.index 0 : index
    %c = linalg.index 1 : index
    %row = linalg.index 2 : index
    %column = linalg.index 3 : index
    %source = arith.divui %column, %four : index
    %element = tensor.extract %t[%n, %c, %row, %source] : tensor<1x3x2x2xf32>
    linalg.yield %element : f32
  } -> tensor<1x3x2x8xf32>
  return %y : tensor<1x3x2x8xf32>
}

// CHECK-LABEL: func @regrouped_output_is_copied_once
// CHECK: linalg.generic
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @regrouped_output_is_copied_once(%x: tensor<3x5x2xf32>) -> tensor<6x5xf32> {
  %out = tensor.empty() : tensor<2x3x5xf32>
  %t = linalg.transpose ins(%x : tensor<3x5x2xf32>) outs(%out : tensor<2x3x5xf32>) permutation = [2, 0, 1]
  %y = tensor.collapse_shape %t [[0, 1], [2]] : tensor<2x3x5xf32> into tensor<6x5xf32>
  return %y : tensor<6x5xf32>
}
