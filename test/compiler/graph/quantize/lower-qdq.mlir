// RUN: ferrule-opt %s --match-qdq --lower-qdq | FileCheck %s

#id1 = affine_map<(i) -> (i)>
#id2 = affine_map<(i, j) -> (i, j)>

// CHECK: ferrule.declined
// CHECK-SAME: its weights are quantised along another axis than the output channels

// CHECK-LABEL: func @linear
// CHECK: dense<[8, -32]> : tensor<2xi32>
// CHECK: nn.matmul {{.*}} {input_zero_point = 3 : si64} -> tensor<2x2xi32>
// CHECK: dense<[2.500000e-01, 1.250000e-01]>
// CHECK: arith.sitofp
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: nn.round_saturate %{{.*}} plus -10 in[-10, 127]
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

// CHECK-LABEL: func @weights_widen_without_their_zero_point
// CHECK: dense<{{\[}}[-129, 2], [2, 4]]> : tensor<2x2xi16>
func.func @weights_widen_without_their_zero_point(%x: tensor<2x2xi8>) -> tensor<2x2xi8> {
  %stored = arith.constant dense<[[-128, 2], [3, 4]]> : tensor<2x2xi8>
  %bias = arith.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %d_out = tensor.empty() : tensor<2x2xf32>
  %d = nn.dequantize ins(%x : tensor<2x2xi8>) outs(%d_out : tensor<2x2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  %w_out = tensor.empty() : tensor<2x2xf32>
  %w = nn.dequantize ins(%stored : tensor<2x2xi8>) outs(%w_out : tensor<2x2xf32>)
      {scales = array<f32: 0.25, 0.125>, zero_points = array<i64: 1, 0>, axis = 1 : si64}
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

// CHECK-LABEL: func @int16_accumulates_in_64_bits
// CHECK: nn.matmul {{.*}} -> tensor<2x2xi64>
func.func @int16_accumulates_in_64_bits(%x: tensor<2x2xi16>) -> tensor<2x2xi16> {
  %stored = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %bias = arith.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %d_out = tensor.empty() : tensor<2x2xf32>
  %d = nn.dequantize ins(%x : tensor<2x2xi16>) outs(%d_out : tensor<2x2xf32>)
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
  %y_out = tensor.empty() : tensor<2x2xi16>
  %y = nn.quantize ins(%relu : tensor<2x2xf32>) outs(%y_out : tensor<2x2xi16>)
      {scales = array<f32: 0.5>, zero_points = array<i64: -10>}
  return %y : tensor<2x2xi16>
}

// CHECK-LABEL: func @huge_bias_is_added_after_scaling
// CHECK: dense<[0, 16]> : tensor<2xi32>
// CHECK: dense<[2.000000e+09, 0.000000e+00]>
// CHECK: arith.addf
func.func @huge_bias_is_added_after_scaling(%x: tensor<2x2xi8>) -> tensor<2x2xi8> {
  %stored = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %bias = arith.constant dense<[1.0e9, 1.0]> : tensor<2xf32>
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

// CHECK-LABEL: func @declined
// CHECK-NOT: nn.composite
// CHECK: nn.matmul {{.*}} -> tensor<2x2xf32>
// CHECK: nn.quantize
func.func @declined(%x: tensor<2x2xi8>) -> tensor<2x2xi8> {
  %stored = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %bias = arith.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %d_out = tensor.empty() : tensor<2x2xf32>
  %d = nn.dequantize ins(%x : tensor<2x2xi8>) outs(%d_out : tensor<2x2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  %w_out = tensor.empty() : tensor<2x2xf32>
  %w = nn.dequantize ins(%stored : tensor<2x2xi8>) outs(%w_out : tensor<2x2xf32>)
      {scales = array<f32: 0.25, 0.125>, zero_points = array<i64: 0, 0>, axis = 0 : si64}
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

// CHECK-LABEL: func @add
// CHECK: arith.sitofp
// CHECK: arith.subf
// CHECK: arith.uitofp
// CHECK: arith.constant 2.500000e-01
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.constant 1.250000e-01
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.addf
// CHECK-NEXT: nn.round_saturate %{{.*}} plus 1 in[-128, 127]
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

// CHECK-LABEL: func @multiply
// CHECK: arith.uitofp
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.constant 6.250000e-02
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: nn.round_saturate
func.func @multiply(%x: tensor<4xi8>, %z: tensor<4xi8>) -> tensor<4xi8> {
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
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  %y_out = tensor.empty() : tensor<4xi8>
  %y = nn.quantize ins(%s : tensor<4xf32>) outs(%y_out : tensor<4xi8>)
      {scales = array<f32: 2.0>, zero_points = array<i64: 1>}
  return %y : tensor<4xi8>
}
