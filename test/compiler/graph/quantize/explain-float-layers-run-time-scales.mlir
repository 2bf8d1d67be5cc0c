// RUN: ferrule-opt %s --explain-float-layers | FileCheck %s
// RUN: not ferrule-opt %s --explain-float-layers=require-integer 2>&1 | FileCheck %s --check-prefix=ERROR

#elementwise = {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                iterator_types = ["parallel", "parallel"]}

// The floats around an integer product are part of its layer, unless none are allowed.
// CHECK-NOT: ferrule.declined
// CHECK: nn.matmul
// ERROR: error: stays in float: it serves a layer whose scales a run finds
func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %bytes_out = tensor.empty() : tensor<2x2xi8>
  %bytes = linalg.generic #elementwise ins(%x : tensor<2x2xf32>) outs(%bytes_out : tensor<2x2xi8>) {
  ^bb0(%a: f32, %out: i8):
    %r = arith.fptosi %a : f32 to i8
    linalg.yield %r : i8
  } -> tensor<2x2xi8>
  %sums_out = tensor.empty() : tensor<2x2xi32>
  %sums = nn.matmul ins(%bytes, %w : tensor<2x2xi8>, tensor<2x2xi8>)
      outs(%sums_out : tensor<2x2xi32>) -> tensor<2x2xi32>
  %empty = tensor.empty() : tensor<2x2xf32>
  %floats = linalg.generic #elementwise ins(%sums : tensor<2x2xi32>) outs(%empty : tensor<2x2xf32>) {
  ^bb0(%a: i32, %out: f32):
    %r = arith.sitofp %a : i32 to f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  %y = linalg.generic #elementwise ins(%floats : tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %r = math.erf %a : f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
