// RUN: ferrule-opt %s --split-input-file --keep-half-floats | FileCheck %s

// CHECK-LABEL: func @halves
// CHECK: arith.constant dense<{{\[}}[15361], [1]]> : tensor<2x1xi16>
// CHECK: nn.matmul {{.*}} {weight_float = f16}
module attributes {ferrule.half_floats} {
  func.func @halves(%x: tensor<4x2xf32>) -> tensor<4x1xf32> {
    %w = arith.constant dense<[[1.0009765625], [5.9604644775390625e-8]]> : tensor<2x1xf32>
    %o = tensor.empty() : tensor<4x1xf32>
    %y = nn.matmul ins(%x, %w : tensor<4x2xf32>, tensor<2x1xf32>) outs(%o : tensor<4x1xf32>) -> tensor<4x1xf32>
    return %y : tensor<4x1xf32>
  }
}

// -----

// CHECK-LABEL: func @a_weight_needs_more_bits
// CHECK-NOT: weight_float
module attributes {ferrule.half_floats} {
  func.func @a_weight_needs_more_bits(%x: tensor<4x2xf32>) -> tensor<4x1xf32> {
    %w = arith.constant dense<[[1.0], [0.1]]> : tensor<2x1xf32>
    %o = tensor.empty() : tensor<4x1xf32>
    %y = nn.matmul ins(%x, %w : tensor<4x2xf32>, tensor<2x1xf32>) outs(%o : tensor<4x1xf32>) -> tensor<4x1xf32>
    return %y : tensor<4x1xf32>
  }
}
