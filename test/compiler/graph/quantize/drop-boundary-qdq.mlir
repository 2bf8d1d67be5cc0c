// RUN: ferrule-opt %s --drop-boundary-qdq | FileCheck %s

// CHECK-LABEL: func @main
// CHECK-SAME: (%arg0: tensor<2xi8>) -> tensor<2xi8>
// CHECK-SAME: dtype = "u8"
// CHECK-SAME: zero_point = 7
// CHECK-NEXT: return %arg0
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %q_out = tensor.empty() : tensor<2xi8>
  %q = nn.quantize ins(%x : tensor<2xf32>) outs(%q_out : tensor<2xi8>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 7>, is_unsigned}
  %y_out = tensor.empty() : tensor<2xf32>
  %y = nn.dequantize ins(%q : tensor<2xi8>) outs(%y_out : tensor<2xf32>)
      {scales = array<f32: 0.5>, zero_points = array<i64: 7>, is_unsigned}
  return %y : tensor<2xf32>
}
