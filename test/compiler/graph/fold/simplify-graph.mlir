// RUN: ferrule-opt %s --simplify-graph | FileCheck %s

#id1 = affine_map<(i) -> (i)>
#id2 = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: func @times_one
// CHECK-NEXT: return %arg0
func.func @times_one(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %one = arith.constant dense<1.0> : tensor<2x2xf32>
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [#id2, #id2, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%x, %one : tensor<2x2xf32>, tensor<2x2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK-LABEL: func @plus_zero_changes_minus_zero
// CHECK: ins(%arg0 : tensor<2x2xf32>)
// CHECK: arith.addf
func.func @plus_zero_changes_minus_zero(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %z = arith.constant dense<0.0> : tensor<2x2xf32>
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [#id2, #id2, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%x, %z : tensor<2x2xf32>, tensor<2x2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK-LABEL: func @activation_rises_above_a_reshape
// CHECK: %[[PRODUCT:.*]] = nn.matmul
// CHECK: linalg.generic {{.*}} ins(%[[PRODUCT]] :
// CHECK: tensor.collapse_shape
func.func @activation_rises_above_a_reshape(%x: tensor<1x2xf32>, %w: tensor<2x2xf32>) -> tensor<2xf32> {
  %p_out = tensor.empty() : tensor<1x2xf32>
  %p = nn.matmul ins(%x, %w : tensor<1x2xf32>, tensor<2x2xf32>)
      outs(%p_out : tensor<1x2xf32>) -> tensor<1x2xf32>
  %flat = tensor.collapse_shape %p [[0, 1]] : tensor<1x2xf32> into tensor<2xf32>
  %y_out = tensor.empty() : tensor<2xf32>
  %y = linalg.generic {indexing_maps = [#id1, #id1], iterator_types = ["parallel"]}
      ins(%flat : tensor<2xf32>) outs(%y_out : tensor<2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK-LABEL: func @activation_rises_above_a_concat
// CHECK-COUNT-2: math.exp
// CHECK: tensor.concat
// CHECK-NEXT: return
func.func @activation_rises_above_a_concat(%x: tensor<2xi8>) -> tensor<4xf32> {
  %p_out = tensor.empty() : tensor<2xf32>
  %p = nn.dequantize ins(%x : tensor<2xi8>) outs(%p_out : tensor<2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  %q_out = tensor.empty() : tensor<2xf32>
  %q = nn.dequantize ins(%x : tensor<2xi8>) outs(%q_out : tensor<2xf32>)
      {scales = array<f32: 0.25>, zero_points = array<i64: 0>}
  %both = tensor.concat dim(0) %p, %q : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %y_out = tensor.empty() : tensor<4xf32>
  %y = linalg.generic {indexing_maps = [#id1, #id1], iterator_types = ["parallel"]}
      ins(%both : tensor<4xf32>) outs(%y_out : tensor<4xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}
