// RUN: ferrule-opt %s --lower-dynamic-products | FileCheck %s

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>

// CHECK-LABEL: func @a_scale_for_each_row
// CHECK: nn.matmul ins(%arg0, {{.*}} : tensor<2x3xi8>, tensor<3x1xi8>) {{.*}} -> tensor<2x1xi32>
// CHECK: arith.sitofp
// CHECK: arith.mulf
func.func @a_scale_for_each_row(%x: tensor<2x3xi8>, %scales: tensor<2xf32>) -> tensor<2x1xf32> {
  %real_out = tensor.empty() : tensor<2x3xf32>
  %real = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %scales : tensor<2x3xi8>, tensor<2xf32>) outs(%real_out : tensor<2x3xf32>) {
  ^bb0(%byte: i8, %scale: f32, %unused: f32):
    %wide = arith.sitofp %byte : i8 to f32
    %scaled = arith.mulf %wide, %scale : f32
    linalg.yield %scaled : f32
  } -> tensor<2x3xf32>
  %bytes = arith.constant dense<[[1], [2], [3]]> : tensor<3x1xi8>
  %w_out = tensor.empty() : tensor<3x1xf32>
  %w = nn.dequantize ins(%bytes : tensor<3x1xi8>) outs(%w_out : tensor<3x1xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  %out = tensor.empty() : tensor<2x1xf32>
  %y = nn.matmul ins(%real, %w : tensor<2x3xf32>, tensor<3x1xf32>) outs(%out : tensor<2x1xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}

// A scale that varies along the sum cannot be applied after it.
// CHECK-LABEL: func @a_scale_for_each_term
// CHECK: nn.matmul ins({{.*}} : tensor<2x3xf32>, tensor<3x1xf32>)
func.func @a_scale_for_each_term(%x: tensor<2x3xi8>, %scales: tensor<3xf32>) -> tensor<2x1xf32> {
  %real_out = tensor.empty() : tensor<2x3xf32>
  %real = linalg.generic {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %scales : tensor<2x3xi8>, tensor<3xf32>) outs(%real_out : tensor<2x3xf32>) {
  ^bb0(%byte: i8, %scale: f32, %unused: f32):
    %wide = arith.sitofp %byte : i8 to f32
    %scaled = arith.mulf %wide, %scale : f32
    linalg.yield %scaled : f32
  } -> tensor<2x3xf32>
  %bytes = arith.constant dense<[[1], [2], [3]]> : tensor<3x1xi8>
  %w_out = tensor.empty() : tensor<3x1xf32>
  %w = nn.dequantize ins(%bytes : tensor<3x1xi8>) outs(%w_out : tensor<3x1xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  %out = tensor.empty() : tensor<2x1xf32>
  %y = nn.matmul ins(%real, %w : tensor<2x3xf32>, tensor<3x1xf32>) outs(%out : tensor<2x1xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}
