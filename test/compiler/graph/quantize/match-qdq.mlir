// RUN: ferrule-opt %s --match-qdq | FileCheck %s

#id1 = affine_map<(i) -> (i)>
#id2 = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: func @linear
// CHECK: nn.composite "qdq.matmul" -> tensor<2x2xi8>
// CHECK-COUNT-2: nn.dequantize
// CHECK: nn.matmul
// CHECK: arith.maximumf
// CHECK: nn.quantize
// CHECK-NEXT: nn.yield
func.func @linear(%x: tensor<2x2xi8>) -> tensor<2x2xi8> {
  %stored = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %bias = arith.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %d_out = tensor.empty() : tensor<2x2xf32>
  %d = nn.dequantize ins(%x : tensor<2x2xi8>) outs(%d_out : tensor<2x2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  %w_out = tensor.empty() : tensor<2x2xf32>
  %w = nn.dequantize ins(%stored : tensor<2x2xi8>) outs(%w_out : tensor<2x2xf32>)
      {scales = array<f32: 0.25, 0.125>, zero_points = array<i64: 0, 0>, axis = 1 : si64}
  %p_out = tensor.empty() : tensor<2x2xf32>
  %p = nn.matmul ins(%d, %w : tensor<2x2xf32>, tensor<2x2xf32>) bias(%bias : tensor<2xf32>)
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
      {scales = array<f32: 0.5>, zero_points = array<i64: -10>}
  return %y : tensor<2x2xi8>
}

// CHECK-LABEL: func @product_that_is_also_wanted_as_floats
// CHECK: nn.composite "qdq.matmul" -> tensor<2x2xf32>
// CHECK-NOT: nn.composite
func.func @product_that_is_also_wanted_as_floats(%x: tensor<2x2xi8>) -> (tensor<2x2xi8>, tensor<2x2xf32>) {
  %stored = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %bias = arith.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %d_out = tensor.empty() : tensor<2x2xf32>
  %d = nn.dequantize ins(%x : tensor<2x2xi8>) outs(%d_out : tensor<2x2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  %w_out = tensor.empty() : tensor<2x2xf32>
  %w = nn.dequantize ins(%stored : tensor<2x2xi8>) outs(%w_out : tensor<2x2xf32>)
      {scales = array<f32: 0.25, 0.125>, zero_points = array<i64: 0, 0>, axis = 1 : si64}
  %p_out = tensor.empty() : tensor<2x2xf32>
  %p = nn.matmul ins(%d, %w : tensor<2x2xf32>, tensor<2x2xf32>) bias(%bias : tensor<2xf32>)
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
      {scales = array<f32: 0.5>, zero_points = array<i64: -10>}
  return %y, %p : tensor<2x2xi8>, tensor<2x2xf32>
}

// CHECK-LABEL: func @add
// CHECK: nn.composite "qdq.elementwise"
func.func @add(%x: tensor<4xi8>, %z: tensor<4xi8>) -> tensor<4xi8> {
  %dx_out = tensor.empty() : tensor<4xf32>
  %dx = nn.dequantize ins(%x : tensor<4xi8>) outs(%dx_out : tensor<4xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  %dz_out = tensor.empty() : tensor<4xf32>
  %dz = nn.dequantize ins(%z : tensor<4xi8>) outs(%dz_out : tensor<4xf32>)
      {scales = array<f32: 0.25>, zero_points = array<i64: 0>, is_unsigned}
  %s_out = tensor.empty() : tensor<4xf32>
  %s = linalg.generic {indexing_maps = [#id1, #id1, #id1], iterator_types = ["parallel"]}
      ins(%dx, %dz : tensor<4xf32>, tensor<4xf32>) outs(%s_out : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  %y_out = tensor.empty() : tensor<4xi8>
  %y = nn.quantize ins(%s : tensor<4xf32>) outs(%y_out : tensor<4xi8>)
      {scales = array<f32: 2.0>, zero_points = array<i64: 1>}
  return %y : tensor<4xi8>
}

// CHECK-LABEL: func @float_operand
// CHECK-NOT: nn.composite
func.func @float_operand(%x: tensor<4xi8>, %z: tensor<4xf32>) -> tensor<4xi8> {
  %dx_out = tensor.empty() : tensor<4xf32>
  %dx = nn.dequantize ins(%x : tensor<4xi8>) outs(%dx_out : tensor<4xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  %s_out = tensor.empty() : tensor<4xf32>
  %s = linalg.generic {indexing_maps = [#id1, #id1, #id1], iterator_types = ["parallel"]}
      ins(%dx, %z : tensor<4xf32>, tensor<4xf32>) outs(%s_out : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.addf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  %y_out = tensor.empty() : tensor<4xi8>
  %y = nn.quantize ins(%s : tensor<4xf32>) outs(%y_out : tensor<4xi8>)
      {scales = array<f32: 2.0>, zero_points = array<i64: 1>}
  return %y : tensor<4xi8>
}
