// RUN: ferrule-opt %s --split-input-file --lower-to-fixed-point | FileCheck %s

#all = affine_map<(i) -> (i)>
#each = {indexing_maps = [#all, #all, #all], iterator_types = ["parallel"]}

// The sum is below 256, which leaves 23 bits for its fraction.
// CHECK-LABEL: func @add
// CHECK-NOT: f32
// CHECK: arith.constant 23 : i32
// CHECK-NEXT: arith.shrsi
// CHECK-NOT: f32
func.func @add(%x: tensor<8xi8>, %y: tensor<8xi8>, %to: tensor<8xi8>) -> tensor<8xi8> {
  %z = linalg.generic #each ins(%x, %y : tensor<8xi8>, tensor<8xi8>) outs(%to : tensor<8xi8>) {
  ^bb0(%p: i8, %q: i8, %out: i8):
    %half = arith.constant 0.5 : f32
    %a = arith.sitofp %p : i8 to f32
    %b = arith.sitofp %q : i8 to f32
    %scaled = arith.mulf %a, %half : f32
    %sum = arith.addf %scaled, %b : f32
    %r = nn.round_saturate %sum plus 0 in [-128, 127] : f32 to i8
    linalg.yield %r : i8
  } -> tensor<8xi8>
  return %z : tensor<8xi8>
}

// -----

#all = affine_map<(i) -> (i)>
#each = {indexing_maps = [#all, #all, #all], iterator_types = ["parallel"]}

// CHECK: rounds in float
// CHECK-LABEL: func @quotient
// CHECK: nn.round_saturate
func.func @quotient(%x: tensor<8xi8>, %y: tensor<8xi8>, %to: tensor<8xi8>) -> tensor<8xi8> {
  %z = linalg.generic #each ins(%x, %y : tensor<8xi8>, tensor<8xi8>) outs(%to : tensor<8xi8>) {
  ^bb0(%p: i8, %q: i8, %out: i8):
    %a = arith.sitofp %p : i8 to f32
    %b = arith.sitofp %q : i8 to f32
    %ratio = arith.divf %a, %b : f32
    %r = nn.round_saturate %ratio plus 0 in [-128, 127] : f32 to i8
    linalg.yield %r : i8
  } -> tensor<8xi8>
  return %z : tensor<8xi8>
}
