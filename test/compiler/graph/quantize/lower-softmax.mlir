// RUN: ferrule-opt %s --lower-softmax | FileCheck %s

!floats = tensor<2x9xf32>
!bytes = tensor<2x9xi8>
!rows = tensor<2xf32>
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#same = affine_map<(i) -> (i)>

// CHECK-LABEL: func @main
// CHECK-NOT: f32
// CHECK: arith.maxsi
// CHECK: nn.rescale
// CHECK-NOT: f32
func.func @main(%q: !bytes) -> !bytes {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %least = arith.constant 0xFF800000 : f32
  %floats = tensor.empty() : !floats
  %rows = tensor.empty() : !rows
  %bytes = tensor.empty() : !bytes
  %x = nn.dequantize ins(%q : !bytes) outs(%floats : !floats) {scales = array<f32: 0.1>, zero_points = array<i64: 3>}
  %lows = linalg.fill ins(%least : f32) outs(%rows : !rows) -> !rows
  %most = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !floats) outs(%lows : !rows) {
  ^bb0(%a: f32, %b: f32):
    %r = arith.maximumf %b, %a : f32
    linalg.yield %r : f32
  } -> !rows
  %powers = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %most : !floats, !rows) outs(%floats : !floats) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %d = arith.subf %a, %b : f32
    %r = math.exp %d : f32
    linalg.yield %r : f32
  } -> !floats
  %zeros = linalg.fill ins(%zero : f32) outs(%rows : !rows) -> !rows
  %sums = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%powers : !floats) outs(%zeros : !rows) {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %b, %a : f32
    linalg.yield %r : f32
  } -> !rows
  %inverses = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%sums : !rows) outs(%rows : !rows) {
  ^bb0(%a: f32, %out: f32):
    %r = arith.divf %one, %a : f32
    linalg.yield %r : f32
  } -> !rows
  %y = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%powers, %inverses : !floats, !rows) outs(%floats : !floats) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> !floats
  %result = nn.quantize ins(%y : !floats) outs(%bytes : !bytes) {scales = array<f32: 0.00390625>, zero_points = array<i64: -128>}
  return %result : !bytes
}
