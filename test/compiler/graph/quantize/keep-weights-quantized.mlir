// RUN: ferrule-opt %s --split-input-file --keep-weights-quantized | FileCheck %s

// CHECK-LABEL: func @symmetric
// CHECK-NOT: nn.dequantize
// CHECK: nn.matmul ins(%arg0, %{{.+}} : tensor<4x2xf32>, tensor<2x3xi8>)
// CHECK-NOT: arith.subf
// CHECK: arith.mulf
// CHECK-NEXT: arith.addf
func.func @symmetric(%x: tensor<4x2xf32>, %bias: tensor<3xf32>) -> tensor<4x3xf32> {
  %q = arith.constant dense<[[1, 2, 3], [4, 5, -6]]> : tensor<2x3xi8>
  %e = tensor.empty() : tensor<2x3xf32>
  %w = nn.dequantize ins(%q : tensor<2x3xi8>) outs(%e : tensor<2x3xf32>)
      {scales = array<f32: 0.5, 1.0, 2.0>, zero_points = array<i64: 0, 0, 0>, axis = 1 : si64}
  %o = tensor.empty() : tensor<4x3xf32>
  %y = nn.matmul ins(%x, %w : tensor<4x2xf32>, tensor<2x3xf32>) bias(%bias : tensor<3xf32>)
      outs(%o : tensor<4x3xf32>) -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}

// -----

// The last column spans 3 to 250, so it fits a signed byte only when 123 is taken from it.
// CHECK-LABEL: func @unsigned
// CHECK: arith.constant dense<{{\[}}[-99, -98, -120], [-96, -95, 127]]>
// CHECK: nn.matmul ins(%arg0, %{{.+}} : tensor<4x2xf32>, tensor<2x3xi8>)
// CHECK-SAME: weight_zero_points = array<f32: 0.000000e+00, 0.000000e+00, -2.300000e+01>
// CHECK-NOT: arith.subf
func.func @unsigned(%x: tensor<4x2xf32>) -> tensor<4x3xf32> {
  %q = arith.constant dense<[[1, 2, 3], [4, 5, -6]]> : tensor<2x3xi8>
  %e = tensor.empty() : tensor<2x3xf32>
  %w = nn.dequantize ins(%q : tensor<2x3xi8>) outs(%e : tensor<2x3xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 100>, is_unsigned}
  %o = tensor.empty() : tensor<4x3xf32>
  %y = nn.matmul ins(%x, %w : tensor<4x2xf32>, tensor<2x3xf32>) outs(%o : tensor<4x3xf32>) -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}

// -----

// CHECK: their scale varies along the reduction
// CHECK-LABEL: func @scale_per_row
// CHECK: nn.matmul ins(%arg0, %{{.+}} : tensor<4x2xf32>, tensor<2x3xf32>)
func.func @scale_per_row(%x: tensor<4x2xf32>) -> tensor<4x3xf32> {
  %q = arith.constant dense<[[1, 2, 3], [4, 5, -6]]> : tensor<2x3xi8>
  %e = tensor.empty() : tensor<2x3xf32>
  %w = nn.dequantize ins(%q : tensor<2x3xi8>) outs(%e : tensor<2x3xf32>)
      {scales = array<f32: 0.5, 1.0>, zero_points = array<i64: 0, 0>, axis = 0 : si64}
  %o = tensor.empty() : tensor<4x3xf32>
  %y = nn.matmul ins(%x, %w : tensor<4x2xf32>, tensor<2x3xf32>) outs(%o : tensor<4x3xf32>) -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}
