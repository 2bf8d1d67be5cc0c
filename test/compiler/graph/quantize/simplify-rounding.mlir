// RUN: ferrule-opt %s --simplify-rounding | FileCheck %s

#id1 = affine_map<(i) -> (i)>

// CHECK-LABEL: func @costly_function_of_a_byte
// CHECK: ^bb0(%[[X:.*]]: i8, %
// CHECK-NEXT: nn.lookup %[[X]] in [1, 3, 7, 20, 55, 127, 127,
// CHECK-NEXT: linalg.yield
func.func @costly_function_of_a_byte(%x: tensor<4xi8>) -> tensor<4xi8> {
  %y_out = tensor.empty() : tensor<4xi8>
  %y = linalg.generic {indexing_maps = [#id1, #id1], iterator_types = ["parallel"]}
      ins(%x : tensor<4xi8>) outs(%y_out : tensor<4xi8>) {
  ^bb0(%a: i8, %out: i8):
    %f = arith.sitofp %a : i8 to f32
    %e = math.exp %f : f32
    %r = nn.round_saturate %e plus 0 in [-128, 127] : f32 to i8
    linalg.yield %r : i8
  } -> tensor<4xi8>
  return %y : tensor<4xi8>
}

// CHECK-LABEL: func @change_of_scale_is_cheaper
// CHECK-NOT: nn.lookup
// CHECK: nn.round_saturate
func.func @change_of_scale_is_cheaper(%x: tensor<4xi8>) -> tensor<4xi8> {
  %y_out = tensor.empty() : tensor<4xi8>
  %y = linalg.generic {indexing_maps = [#id1, #id1], iterator_types = ["parallel"]}
      ins(%x : tensor<4xi8>) outs(%y_out : tensor<4xi8>) {
  ^bb0(%a: i8, %out: i8):
    %m = arith.constant 0.3 : f32
    %f = arith.sitofp %a : i8 to f32
    %e = arith.mulf %f, %m : f32
    %r = nn.round_saturate %e plus 0 in [-128, 127] : f32 to i8
    linalg.yield %r : i8
  } -> tensor<4xi8>
  return %y : tensor<4xi8>
}

// CHECK-LABEL: func @zero_point_cancels
// CHECK: nn.round_saturate %{{.*}} plus 0 in[-100, 155] : f32 to i32
// CHECK-NEXT: arith.sitofp
// CHECK-NEXT: linalg.yield
func.func @zero_point_cancels(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y_out = tensor.empty() : tensor<4xf32>
  %y = linalg.generic {indexing_maps = [#id1, #id1], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%y_out : tensor<4xf32>) {
  ^bb0(%a: f32, %out: f32):
    %zero = arith.constant 100.0 : f32
    %q = nn.round_saturate %a plus 100 in [0, 255] : f32 to i8
    %f = arith.uitofp %q : i8 to f32
    %r = arith.subf %f, %zero : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @read_with_the_other_sign
// CHECK: f32 to i8
func.func @read_with_the_other_sign(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y_out = tensor.empty() : tensor<4xf32>
  %y = linalg.generic {indexing_maps = [#id1, #id1], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%y_out : tensor<4xf32>) {
  ^bb0(%a: f32, %out: f32):
    %q = nn.round_saturate %a plus 0 in [0, 255] : f32 to i8
    %r = arith.sitofp %q : i8 to f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// An f16 holds 0, but not 0.1.
// CHECK-LABEL: func @half_around_a_clamp
// CHECK: ^bb0(%[[A:[a-z_0-9]+]]: f32
// CHECK-NOT: arith.truncf
// CHECK: arith.maximumf %[[A]],
// CHECK-NEXT: arith.truncf
// CHECK-NEXT: arith.extf
// CHECK-NEXT: arith.minimumf
func.func @half_around_a_clamp(%x: tensor<4xf32>) -> tensor<4xi16> {
  %y_out = tensor.empty() : tensor<4xi16>
  %y = linalg.generic {indexing_maps = [#id1, #id1], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%y_out : tensor<4xi16>) {
  ^bb0(%a: f32, %out: i16):
    %zero = arith.constant 0.0 : f32
    %tenth = arith.constant 0.1 : f32
    %first = arith.truncf %a : f32 to f16
    %b = arith.extf %first : f16 to f32
    %c = arith.maximumf %b, %zero : f32
    %second = arith.truncf %c : f32 to f16
    %d = arith.extf %second : f16 to f32
    %e = arith.minimumf %d, %tenth : f32
    %third = arith.truncf %e : f32 to f16
    %bits = arith.bitcast %third : f16 to i16
    linalg.yield %bits : i16
  } -> tensor<4xi16>
  return %y : tensor<4xi16>
}
