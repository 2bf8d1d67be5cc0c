// RUN: ferrule-opt %s --choose-signs=unsigned | FileCheck %s

// CHECK-LABEL: func @internal
// CHECK: nn.quantize {{.*}}is_unsigned{{.*}}zero_points = array<i64: 125>
// CHECK: arith.constant 125 : i8
// CHECK: nn.dequantize {{.*}}is_unsigned{{.*}}zero_points = array<i64: 125>
func.func @internal(%x: tensor<2xf32>) -> tensor<3xf32> {
  %q_out = tensor.empty() : tensor<2xi8>
  %q = nn.quantize ins(%x : tensor<2xf32>) outs(%q_out : tensor<2xi8>)
      {scales = array<f32: 0.5>, zero_points = array<i64: -3>}
  %p_border = arith.constant -3 : i8
  %p = tensor.pad %q low[1] high[0] {
  ^bb0(%i0: index):
    tensor.yield %p_border : i8
  } : tensor<2xi8> to tensor<3xi8>
  %y_out = tensor.empty() : tensor<3xf32>
  %y = nn.dequantize ins(%p : tensor<3xi8>) outs(%y_out : tensor<3xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: -3>}
  return %y : tensor<3xf32>
}

// CHECK-LABEL: func @seen_by_the_caller
// CHECK-NOT: is_unsigned
func.func @seen_by_the_caller(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xi8>) {
  %q_out = tensor.empty() : tensor<2xi8>
  %q = nn.quantize ins(%x : tensor<2xf32>) outs(%q_out : tensor<2xi8>)
      {scales = array<f32: 0.5>, zero_points = array<i64: -3>}
  %y_out = tensor.empty() : tensor<2xf32>
  %y = nn.dequantize ins(%q : tensor<2xi8>) outs(%y_out : tensor<2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: -3>}
  return %y, %q : tensor<2xf32>, tensor<2xi8>
}
