// RUN: ferrule-opt %s --fit-integer-products | FileCheck %s
// RUN: ferrule-opt %s --fit-integer-products=weight-bits=16 | FileCheck %s --check-prefix=WIDE

// The weights span -55 to 200, so 73 is taken from each, and 73 times the inputs' sum put back.
// CHECK-LABEL: func @nine_bits
// CHECK: dense<{{\[\[}}-128], [127]]> : tensor<2x1xi8>
// CHECK: iterator_types = ["parallel", "reduction"]
// CHECK: nn.matmul ins({{.*}} : tensor<3x2xi8>, tensor<2x1xi8>)
// CHECK: arith.constant -73
// CHECK: arith.muli
// WIDE-LABEL: func @nine_bits
// WIDE: nn.matmul ins({{.*}} : tensor<3x2xi8>, tensor<2x1xi16>)
func.func @nine_bits(%x: tensor<3x2xi8>, %out: tensor<3x1xi32>) -> tensor<3x1xi32> {
  %w = arith.constant dense<[[-55], [200]]> : tensor<2x1xi16>
  %y = nn.matmul ins(%x, %w : tensor<3x2xi8>, tensor<2x1xi16>) outs(%out : tensor<3x1xi32>) -> tensor<3x1xi32>
  return %y : tensor<3x1xi32>
}

// CHECK-LABEL: func @computed_weights
// CHECK: iterator_types = ["reduction", "parallel"]
// CHECK: nn.matmul
// CHECK-NOT: input_zero_point
// CHECK: arith.subi
func.func @computed_weights(%x: tensor<3x2xi8>, %w: tensor<2x4xi8>, %out: tensor<3x4xi32>) -> tensor<3x4xi32> {
  %y = nn.matmul ins(%x, %w : tensor<3x2xi8>, tensor<2x4xi8>) outs(%out : tensor<3x4xi32>)
      {input_zero_point = 5 : si64} -> tensor<3x4xi32>
  return %y : tensor<3x4xi32>
}

// Here the zero point will move into the bias.
// CHECK-LABEL: func @constant_weights
// CHECK: nn.matmul {{.*}}input_zero_point = 5
// CHECK-NEXT: return
func.func @constant_weights(%x: tensor<3x2xi8>, %out: tensor<3x1xi32>) -> tensor<3x1xi32> {
  %w = arith.constant dense<[[-55], [100]]> : tensor<2x1xi8>
  %y = nn.matmul ins(%x, %w : tensor<3x2xi8>, tensor<2x1xi8>) outs(%out : tensor<3x1xi32>)
      {input_zero_point = 5 : si64} -> tensor<3x1xi32>
  return %y : tensor<3x1xi32>
}
