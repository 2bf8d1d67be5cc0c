// RUN: ferrule-opt %s --split-input-file --offload-mma | FileCheck %s

#all = affine_map<(n, c, y, x) -> (n, c, y, x)>
#each = {indexing_maps = [#all, #all],
         iterator_types = ["parallel", "parallel", "parallel", "parallel"]}

// The image is padded with its zero point, the 2x2 kernel grows to the listed 3x3, and 4 channels to
// 8. The bias is -3 * 8 for the input's zero point, and 6 / (3 / 16) for the output's.
// CHECK-LABEL: func @made_eligible
// CHECK: tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 2, 2]
// CHECK-DAG: dense<[8, 8, 8, 8, 0, 0, 0, 0]> : tensor<8xi32>
// CHECK-DAG: dense<[3, 3, 3, 3, 1, 1, 1, 1]> : tensor<8xi8>
// CHECK-DAG: dense<[4, 4, 4, 4, 0, 0, 0, 0]> : tensor<8xi8>
// CHECK: nn.conv nchw {{.*}} tensor<8x2x3x3xi8>{{.*}} function = "mmalib_conv2d_i8", {{.*}} macs = 288
// CHECK: tensor.extract_slice {{.*}} to tensor<1x4x3x3xi8>
// CHECK: arith.maxsi
// CHECK-NOT: f32
func.func @made_eligible(%x: tensor<1x2x4x4xi8>) -> tensor<1x4x3x3xi8> {
  %w = arith.constant dense<1> : tensor<4x2x2x2xi8>
  %wide = tensor.empty() : tensor<1x4x3x3xi32>
  %sums = nn.conv nchw ins(%x, %w : tensor<1x2x4x4xi8>, tensor<4x2x2x2xi8>)
    outs(%wide : tensor<1x4x3x3xi32>)
    {input_zero_point = 3 : si64, pads = array<i64: 1, 1, 1, 1>, strides = array<i64: 2, 2>}
    -> tensor<1x4x3x3xi32>
  %narrow = tensor.empty() : tensor<1x4x3x3xi8>
  %y = linalg.generic #each ins(%sums : tensor<1x4x3x3xi32>) outs(%narrow : tensor<1x4x3x3xi8>) {
  ^bb0(%sum: i32, %out: i8):
    %scale = arith.constant 0.1875 : f32
    %real = arith.sitofp %sum : i32 to f32
    %units = arith.mulf %real, %scale : f32
    %q = nn.round_saturate %units plus 6 in [6, 127] : f32 to i8
    linalg.yield %q : i8
  } -> tensor<1x4x3x3xi8>
  return %y : tensor<1x4x3x3xi8>
}

// -----

// CHECK: not on the MMA: its result is not quantised
// CHECK-LABEL: func @wide_result
// CHECK-NOT: nn.library
func.func @wide_result(%x: tensor<1x2xi8>) -> tensor<1x4xi32> {
  %w = arith.constant dense<1> : tensor<2x4xi8>
  %wide = tensor.empty() : tensor<1x4xi32>
  %y = nn.matmul ins(%x, %w : tensor<1x2xi8>, tensor<2x4xi8>) outs(%wide : tensor<1x4xi32>)
    -> tensor<1x4xi32>
  return %y : tensor<1x4xi32>
}

// -----

// Floats are scaled row by row to 16 bits, and the weights are padded to multiples of 32.
// CHECK-LABEL: func @wide_product
// CHECK: math.sqrt
// CHECK: nn.round_saturate {{.*}} f32 to i16
// CHECK: nn.matmul {{.*}} tensor<32x32xi16>, tensor<32x64xi16>{{.*}} function = "mmalib_matmul_i16"
// CHECK: tensor.extract_slice {{.*}} to tensor<20x40xi16>
func.func @wide_product(%x: tensor<20x30xf32>, %to: tensor<20x40xf32>) -> tensor<20x40xf32> {
  %w = arith.constant dense<3> : tensor<30x40xi8>
  %y = nn.matmul ins(%x, %w : tensor<20x30xf32>, tensor<30x40xi8>) outs(%to : tensor<20x40xf32>)
    -> tensor<20x40xf32>
  return %y : tensor<20x40xf32>
}
