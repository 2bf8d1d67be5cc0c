// RUN: ferrule-opt %s --lower-to-fixed-point=tflite=1 | FileCheck %s

#all = affine_map<(i) -> (i)>
#each = {indexing_maps = [#all, #all], iterator_types = ["parallel"]}

// 3/64 is 3 * 2^29 / 2^(31 + 4).
// CHECK-LABEL: func @scaled_down
// CHECK-DAG: arith.constant 1610612736 : i32
// CHECK-DAG: arith.constant 4 : i8
// CHECK: nn.rescale {{.*}} plus 3 in[-128, 127] {normal}
func.func @scaled_down(%x: tensor<8xi32>, %to: tensor<8xi8>) -> tensor<8xi8> {
  %z = linalg.generic #each ins(%x : tensor<8xi32>) outs(%to : tensor<8xi8>) {
  ^bb0(%sum: i32, %out: i8):
    %scale = arith.constant 0.046875 : f32
    %real = arith.sitofp %sum : i32 to f32
    %scaled = arith.mulf %real, %scale : f32
    %r = nn.round_saturate %scaled plus 3 in [-128, 127] : f32 to i8
    linalg.yield %r : i8
  } -> tensor<8xi8>
  return %z : tensor<8xi8>
}

// Shifting a sum to the left could overflow.
// CHECK-LABEL: func @scaled_up
// CHECK-NOT: nn.rescale
// CHECK: arith.shrsi
func.func @scaled_up(%x: tensor<8xi32>, %to: tensor<8xi8>) -> tensor<8xi8> {
  %z = linalg.generic #each ins(%x : tensor<8xi32>) outs(%to : tensor<8xi8>) {
  ^bb0(%sum: i32, %out: i8):
    %scale = arith.constant 3.0 : f32
    %real = arith.sitofp %sum : i32 to f32
    %scaled = arith.mulf %real, %scale : f32
    %r = nn.round_saturate %scaled plus 3 in [-128, 127] : f32 to i8
    linalg.yield %r : i8
  } -> tensor<8xi8>
  return %z : tensor<8xi8>
}
