// RUN: ferrule-opt %s --explain-float-layers | FileCheck %s
// RUN: not ferrule-opt %s --explain-float-layers=require-integer 2>&1 | FileCheck %s --check-prefix=ERROR

#id2 = affine_map<(i, j) -> (i, j)>

// CHECK: ferrule.declined
// CHECK-SAME: its weights are not quantised
// CHECK-SAME: its result is not quantised
// ERROR: error: stays in float: its weights are not quantised
// ERROR-NOT: its input is not quantised
// ERROR: error: stays in float: its result is not quantised
func.func @main(%x: tensor<2x2xi8>) -> (tensor<2x2xi8>, tensor<2x2xf32>) {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %d_out = tensor.empty() : tensor<2x2xf32>
  %d = nn.dequantize ins(%x : tensor<2x2xi8>) outs(%d_out : tensor<2x2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  %p_out = tensor.empty() : tensor<2x2xf32>
  %p = nn.matmul ins(%d, %w : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%p_out : tensor<2x2xf32>) -> tensor<2x2xf32>
  %relu_out = tensor.empty() : tensor<2x2xf32>
  %relu = linalg.generic {indexing_maps = [#id2, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%p : tensor<2x2xf32>) outs(%relu_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %zero = arith.constant 0.0 : f32
    %r = arith.maximumf %a, %zero : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  %y_out = tensor.empty() : tensor<2x2xi8>
  %y = nn.quantize ins(%relu : tensor<2x2xf32>) outs(%y_out : tensor<2x2xi8>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  %z_out = tensor.empty() : tensor<2x2xf32>
  %z = linalg.generic {indexing_maps = [#id2, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%d : tensor<2x2xf32>) outs(%z_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.exp %a : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y, %z : tensor<2x2xi8>, tensor<2x2xf32>
}
