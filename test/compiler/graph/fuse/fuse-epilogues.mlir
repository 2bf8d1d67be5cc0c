// RUN: ferrule-opt %s --fuse-epilogues | FileCheck %s

#id2 = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: func @moves_below_a_later_residual
// CHECK: %[[E:.*]] = linalg.generic
// CHECK: nn.matmul {{.*}} extras(%[[E]] : tensor<2x2xf32>)
// CHECK: arith.addf
// CHECK: arith.maximumf
// CHECK-NEXT: nn.yield
// CHECK-NOT: linalg.generic
func.func @moves_below_a_later_residual(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %p_out = tensor.empty() : tensor<2x2xf32>
  %p = nn.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%p_out : tensor<2x2xf32>) -> tensor<2x2xf32>
  %e_out = tensor.empty() : tensor<2x2xf32>
  %e = linalg.generic {indexing_maps = [#id2, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<2x2xf32>) outs(%e_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  %s_out = tensor.empty() : tensor<2x2xf32>
  %s = linalg.generic {indexing_maps = [#id2, #id2, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%e, %p : tensor<2x2xf32>, tensor<2x2xf32>) outs(%s_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [#id2, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%s : tensor<2x2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %zero = arith.constant 0.0 : f32
    %r = arith.maximumf %a, %zero : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK-LABEL: func @second_reader
// CHECK-NOT: epilogue
func.func @second_reader(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %p_out = tensor.empty() : tensor<2x2xf32>
  %p = nn.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%p_out : tensor<2x2xf32>) -> tensor<2x2xf32>
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [#id2, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%p : tensor<2x2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y, %p : tensor<2x2xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: func @result_is_broadcast
// CHECK: nn.matmul
// CHECK-NOT: epilogue
func.func @result_is_broadcast(%x: tensor<1x2xf32>, %w: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %p_out = tensor.empty() : tensor<1x2xf32>
  %p = nn.matmul ins(%x, %w : tensor<1x2xf32>, tensor<2x2xf32>)
      outs(%p_out : tensor<1x2xf32>) -> tensor<1x2xf32>
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (0, j)>, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%p : tensor<1x2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
