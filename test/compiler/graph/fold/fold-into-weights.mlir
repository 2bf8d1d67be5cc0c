// RUN: ferrule-opt %s --fold-into-weights | FileCheck %s

#id2 = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>

// CHECK-LABEL: func @scale_and_shift
// CHECK: %[[W:.*]] = arith.constant dense<{{\[}}[1.000000e+01, 4.000000e+01], [3.000000e+01, 8.000000e+01]]>
// CHECK: %[[B:.*]] = arith.constant dense<[-1.000000e+01, -2.000000e+01]>
// CHECK: nn.matmul ins(%arg0, %[[W]] : {{.*}}) bias(%[[B]] :
// CHECK-NEXT: return
func.func @scale_and_shift(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %s = arith.constant dense<[10.0, 20.0]> : tensor<2xf32>
  %p_out = tensor.empty() : tensor<2x2xf32>
  %p = nn.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%p_out : tensor<2x2xf32>) -> tensor<2x2xf32>
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [#id2, #column, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%p, %s : tensor<2x2xf32>, tensor<2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %t = arith.mulf %a, %b : f32
    %r = arith.subf %t, %b : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK-LABEL: func @scale_per_row_stays
// CHECK: linalg.generic
func.func @scale_per_row_stays(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %s = arith.constant dense<[10.0, 20.0]> : tensor<2xf32>
  %p_out = tensor.empty() : tensor<2x2xf32>
  %p = nn.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%p_out : tensor<2x2xf32>) -> tensor<2x2xf32>
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [#id2, #row, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%p, %s : tensor<2x2xf32>, tensor<2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK-LABEL: func @second_reader_needs_the_unscaled_result
// CHECK: linalg.generic
func.func @second_reader_needs_the_unscaled_result(%x: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %s = arith.constant dense<[10.0, 20.0]> : tensor<2xf32>
  %p_out = tensor.empty() : tensor<2x2xf32>
  %p = nn.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%p_out : tensor<2x2xf32>) -> tensor<2x2xf32>
  %y_out = tensor.empty() : tensor<2x2xf32>
  %y = linalg.generic {indexing_maps = [#id2, #column, #id2], iterator_types = ["parallel", "parallel"]}
      ins(%p, %s : tensor<2x2xf32>, tensor<2xf32>) outs(%y_out : tensor<2x2xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y, %p : tensor<2x2xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: func @zero_padding
// CHECK-NOT: tensor.pad
// CHECK: pads = array<i64: 1, 0, 0, 2>
func.func @zero_padding(%x: tensor<1x1x3x3xf32>, %w: tensor<1x1x3x3xf32>) -> tensor<1x1x2x3xf32> {
  %p_border = arith.constant 0.0 : f32
  %p = tensor.pad %x low[0, 0, 1, 0] high[0, 0, 0, 2] {
  ^bb0(%i0: index, %i1: index, %i2: index, %i3: index):
    tensor.yield %p_border : f32
  } : tensor<1x1x3x3xf32> to tensor<1x1x4x5xf32>
  %y_out = tensor.empty() : tensor<1x1x2x3xf32>
  %y = nn.conv nchw ins(%p, %w : tensor<1x1x4x5xf32>, tensor<1x1x3x3xf32>)
      outs(%y_out : tensor<1x1x2x3xf32>) -> tensor<1x1x2x3xf32>
  return %y : tensor<1x1x2x3xf32>
}

// CHECK-LABEL: func @padding_with_the_zero_point
// CHECK-NOT: tensor.pad
// CHECK: pads = array<i64: 1, 0, 0, 2>
func.func @padding_with_the_zero_point(%x: tensor<1x1x3x3xi8>, %w: tensor<1x1x3x3xi8>) -> tensor<1x1x2x3xi32> {
  %p_border = arith.constant -56 : i8
  %p = tensor.pad %x low[0, 0, 1, 0] high[0, 0, 0, 2] {
  ^bb0(%i0: index, %i1: index, %i2: index, %i3: index):
    tensor.yield %p_border : i8
  } : tensor<1x1x3x3xi8> to tensor<1x1x4x5xi8>
  %y_out = tensor.empty() : tensor<1x1x2x3xi32>
  %y = nn.conv nchw ins(%p, %w : tensor<1x1x4x5xi8>, tensor<1x1x3x3xi8>)
      outs(%y_out : tensor<1x1x2x3xi32>) {input_unsigned, input_zero_point = 200 : si64} -> tensor<1x1x2x3xi32>
  return %y : tensor<1x1x2x3xi32>
}

// CHECK-LABEL: func @integer_zero_is_not_the_zero_point
// CHECK: tensor.pad
func.func @integer_zero_is_not_the_zero_point(%x: tensor<1x1x3x3xi8>, %w: tensor<1x1x3x3xi8>) -> tensor<1x1x2x3xi32> {
  %p_border = arith.constant 0 : i8
  %p = tensor.pad %x low[0, 0, 1, 0] high[0, 0, 0, 2] {
  ^bb0(%i0: index, %i1: index, %i2: index, %i3: index):
    tensor.yield %p_border : i8
  } : tensor<1x1x3x3xi8> to tensor<1x1x4x5xi8>
  %y_out = tensor.empty() : tensor<1x1x2x3xi32>
  %y = nn.conv nchw ins(%p, %w : tensor<1x1x4x5xi8>, tensor<1x1x3x3xi8>)
      outs(%y_out : tensor<1x1x2x3xi32>) {input_zero_point = 3 : si64} -> tensor<1x1x2x3xi32>
  return %y : tensor<1x1x2x3xi32>
}
