// RUN: ferrule-opt %s --raise-reductions | FileCheck %s

#id2 = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

// CHECK-LABEL: func @quantized
// CHECK: permutation = [1, 0]
// CHECK: nn.pool sum nchw ins(%{{.*}} : tensor<1x3x1x5xf32>)
// CHECK-NOT: linalg.generic
func.func @quantized(%x: tensor<5x3xi8>) -> tensor<3xi8> {
  %d_out = tensor.empty() : tensor<5x3xf32>
  %d = nn.dequantize ins(%x : tensor<5x3xi8>) outs(%d_out : tensor<5x3xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  %zero = arith.constant 0.0 : f32
  %start_out = tensor.empty() : tensor<3xf32>
  %start = linalg.fill ins(%zero : f32) outs(%start_out : tensor<3xf32>) -> tensor<3xf32>
  %sum = linalg.generic {indexing_maps = [#id2, #column], iterator_types = ["reduction", "parallel"]}
      ins(%d : tensor<5x3xf32>) outs(%start : tensor<3xf32>) {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<3xf32>
  %y_out = tensor.empty() : tensor<3xi8>
  %y = nn.quantize ins(%sum : tensor<3xf32>) outs(%y_out : tensor<3xi8>)
      {scales = array<f32: 2.0>, zero_points = array<i64: 0>}
  return %y : tensor<3xi8>
}

// CHECK-LABEL: func @float
// CHECK-NOT: nn.pool
func.func @float(%x: tensor<5x3xf32>) -> tensor<3xf32> {
  %zero = arith.constant 0.0 : f32
  %start_out = tensor.empty() : tensor<3xf32>
  %start = linalg.fill ins(%zero : f32) outs(%start_out : tensor<3xf32>) -> tensor<3xf32>
  %sum = linalg.generic {indexing_maps = [#id2, #column], iterator_types = ["reduction", "parallel"]}
      ins(%x : tensor<5x3xf32>) outs(%start : tensor<3xf32>) {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<3xf32>
  return %sum : tensor<3xf32>
}
