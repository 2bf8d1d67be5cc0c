// RUN: ferrule-opt %s --propagate-qdq | FileCheck %s

// CHECK-LABEL: func @round_trip_around_a_transpose
// CHECK-NOT: quantize
// CHECK: linalg.transpose ins(%arg0 : tensor<2x3xi8>)
// CHECK-NOT: quantize
func.func @round_trip_around_a_transpose(%x: tensor<2x3xi8>) -> tensor<3x2xi8> {
  %d_out = tensor.empty() : tensor<2x3xf32>
  %d = nn.dequantize ins(%x : tensor<2x3xi8>) outs(%d_out : tensor<2x3xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  %t_out = tensor.empty() : tensor<3x2xf32>
  %t = linalg.transpose ins(%d : tensor<2x3xf32>) outs(%t_out : tensor<3x2xf32>) permutation = [1, 0]
  %y_out = tensor.empty() : tensor<3x2xi8>
  %y = nn.quantize ins(%t : tensor<3x2xf32>) outs(%y_out : tensor<3x2xi8>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 3>}
  return %y : tensor<3x2xi8>
}

// CHECK-LABEL: func @axis_moves_with_the_data
// CHECK: linalg.transpose
// CHECK: tensor.collapse_shape
// CHECK: nn.dequantize
// CHECK-SAME: axis = 0
// CHECK-SAME: scales = array<f32: 1.000000e+00, 2.000000e+00, 1.000000e+00, 2.000000e+00>
func.func @axis_moves_with_the_data(%x: tensor<2x2xi8>) -> tensor<4xf32> {
  %d_out = tensor.empty() : tensor<2x2xf32>
  %d = nn.dequantize ins(%x : tensor<2x2xi8>) outs(%d_out : tensor<2x2xf32>)
      {scales = array<f32: 1.0, 2.0>, zero_points = array<i64: 0, 0>, axis = 0 : si64}
  %t_out = tensor.empty() : tensor<2x2xf32>
  %t = linalg.transpose ins(%d : tensor<2x2xf32>) outs(%t_out : tensor<2x2xf32>) permutation = [1, 0]
  %y = tensor.collapse_shape %t [[0, 1]] : tensor<2x2xf32> into tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @only_the_part_with_another_scale_is_requantized
// CHECK: nn.dequantize ins(%arg1
// CHECK: %[[B:.*]] = nn.quantize
// CHECK: tensor.concat dim(0) %arg0, %[[B]]
func.func @only_the_part_with_another_scale_is_requantized(%a: tensor<2xi8>, %b: tensor<2xi8>) -> tensor<4xi8> {
  %da_out = tensor.empty() : tensor<2xf32>
  %da = nn.dequantize ins(%a : tensor<2xi8>) outs(%da_out : tensor<2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  %db_out = tensor.empty() : tensor<2xf32>
  %db = nn.dequantize ins(%b : tensor<2xi8>) outs(%db_out : tensor<2xf32>)
      {scales = array<f32: 0.25>, zero_points = array<i64: 0>}
  %c = tensor.concat dim(0) %da, %db : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %y_out = tensor.empty() : tensor<4xi8>
  %y = nn.quantize ins(%c : tensor<4xf32>) outs(%y_out : tensor<4xi8>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  return %y : tensor<4xi8>
}

// CHECK-LABEL: func @pad_with_the_zero_point
// CHECK: arith.constant 7 : i8
// CHECK: tensor.pad %arg0
// CHECK: nn.dequantize
func.func @pad_with_the_zero_point(%x: tensor<2xi8>) -> tensor<3xf32> {
  %d_out = tensor.empty() : tensor<2xf32>
  %d = nn.dequantize ins(%x : tensor<2xi8>) outs(%d_out : tensor<2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 7>}
  %y_border = arith.constant 0.0 : f32
  %y = tensor.pad %d low[1] high[0] {
  ^bb0(%i0: index):
    tensor.yield %y_border : f32
  } : tensor<2xf32> to tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: func @border_that_no_integer_stands_for
// CHECK: nn.dequantize
// CHECK: tensor.pad
func.func @border_that_no_integer_stands_for(%x: tensor<2xi8>) -> tensor<3xf32> {
  %d_out = tensor.empty() : tensor<2xf32>
  %d = nn.dequantize ins(%x : tensor<2xi8>) outs(%d_out : tensor<2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 7>}
  %y_border = arith.constant 0.3 : f32
  %y = tensor.pad %d low[1] high[0] {
  ^bb0(%i0: index):
    tensor.yield %y_border : f32
  } : tensor<2xf32> to tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: func @rounding_is_no_round_trip
// CHECK: nn.quantize
// CHECK: nn.dequantize
func.func @rounding_is_no_round_trip(%x: tensor<2xf32>) -> tensor<2xf32> {
  %q_out = tensor.empty() : tensor<2xi8>
  %q = nn.quantize ins(%x : tensor<2xf32>) outs(%q_out : tensor<2xi8>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  %y_out = tensor.empty() : tensor<2xf32>
  %y = nn.dequantize ins(%q : tensor<2xi8>) outs(%y_out : tensor<2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 0>}
  return %y : tensor<2xf32>
}
