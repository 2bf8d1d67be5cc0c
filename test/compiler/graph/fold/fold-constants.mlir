// RUN: ferrule-opt %s --fold-constants | FileCheck %s

#id2 = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>

// CHECK-LABEL: func @arithmetic_and_movement
// CHECK: dense<{{\[}}[1.000000e+01, 3.000000e+01], [4.000000e+01, 8.000000e+01]]>
// CHECK-NEXT: return
func.func @arithmetic_and_movement() -> tensor<2x2xf32> {
  %m = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %s = arith.constant dense<[10.0, 20.0]> : tensor<2xf32>
  %t_out = tensor.empty() : tensor<2x2xf32>
  %t = linalg.transpose ins(%m : tensor<2x2xf32>) outs(%t_out : tensor<2x2xf32>) permutation = [1, 0]
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [#id2, #row, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%t, %s : tensor<2x2xf32>, tensor<2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK-LABEL: func @quantize_rounds_ties_to_even
// CHECK: dense<[0, 2, 2, 127]>
// CHECK-NEXT: return
func.func @quantize_rounds_ties_to_even() -> tensor<4xi8> {
  %x = arith.constant dense<[0.25, 0.75, 1.25, 1.0e30]> : tensor<4xf32>
  %y_out = tensor.empty() : tensor<4xi8>
  %y = nn.quantize ins(%x : tensor<4xf32>) outs(%y_out : tensor<4xi8>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  return %y : tensor<4xi8>
}

// CHECK-LABEL: func @large_broadcast_stays
// CHECK: linalg.generic
func.func @large_broadcast_stays() -> tensor<100000x2xf32> {
  %s = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y_out = tensor.empty() : tensor<100000x2xf32>
  %y = linalg.generic {indexing_maps = [#column, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%s : tensor<2xf32>) outs(%y_out : tensor<100000x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    linalg.yield %a : f32
  } -> tensor<100000x2xf32>
  return %y : tensor<100000x2xf32>
}

// CHECK-LABEL: func @quantized_weights_stay
// CHECK: nn.dequantize
// CHECK: linalg.transpose
func.func @quantized_weights_stay() -> tensor<2x2xf32> {
  %w = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %d_out = tensor.empty() : tensor<2x2xf32>
  %d = nn.dequantize ins(%w : tensor<2x2xi8>) outs(%d_out : tensor<2x2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.transpose ins(%d : tensor<2x2xf32>) outs(%y_out : tensor<2x2xf32>) permutation = [1, 0]
  return %y : tensor<2x2xf32>
}
