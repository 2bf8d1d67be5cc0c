// RUN: ferrule-opt %s --split-input-file --keep-weights-in-blocks | FileCheck %s

// CHECK-LABEL: func @transposed
// CHECK-NOT: linalg.transpose
// CHECK: nn.block_matmul ins(%arg0, %{{.+}} : tensor<3x64xf32>, tensor<1x2x288xi8>)
// CHECK-SAME: format = #nn.blocks<bits = 4, size = 32, scale = bf16>, quantizes_input
func.func @transposed(%x: tensor<3x64xf32>) -> tensor<3x16xf32> {
  %q = arith.constant dense<3> : tensor<16x64xi8>
  %s = arith.constant dense<0.5> : tensor<16x2xf32>
  %z = arith.constant dense<8.0> : tensor<16x2xf32>
  %e = tensor.empty() : tensor<16x64xf32>
  %d = nn.dequantize_blocks ins(%q, %s, %z : tensor<16x64xi8>, tensor<16x2xf32>, tensor<16x2xf32>)
      outs(%e : tensor<16x64xf32>) {axis = 1 : si64, block_size = 32 : si64, allows_quantized_input}
  %t = tensor.empty() : tensor<64x16xf32>
  %w = linalg.transpose ins(%d : tensor<16x64xf32>) outs(%t : tensor<64x16xf32>) permutation = [1, 0]
  %o = tensor.empty() : tensor<3x16xf32>
  %y = nn.matmul ins(%x, %w : tensor<3x64xf32>, tensor<64x16xf32>) outs(%o : tensor<3x16xf32>) -> tensor<3x16xf32>
  return %y : tensor<3x16xf32>
}

// -----

// CHECK: its weights become floats: blocks would be no smaller
// CHECK-LABEL: func @blocks_across_the_columns
// CHECK: nn.matmul
func.func @blocks_across_the_columns(%x: tensor<3x16xf32>) -> tensor<3x64xf32> {
  %q = arith.constant dense<3> : tensor<16x64xi8>
  %s = arith.constant dense<0.1> : tensor<16x2xf32>
  %e = tensor.empty() : tensor<16x64xf32>
  %w = nn.dequantize_blocks ins(%q, %s, %s : tensor<16x64xi8>, tensor<16x2xf32>, tensor<16x2xf32>)
      outs(%e : tensor<16x64xf32>) {axis = 1 : si64, block_size = 32 : si64}
  %o = tensor.empty() : tensor<3x64xf32>
  %y = nn.matmul ins(%x, %w : tensor<3x16xf32>, tensor<16x64xf32>) outs(%o : tensor<3x64xf32>) -> tensor<3x64xf32>
  return %y : tensor<3x64xf32>
}
