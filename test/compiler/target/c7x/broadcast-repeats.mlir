// RUN: ferrule-opt %s --broadcast-repeats | FileCheck %s

#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

// Only the first table repeats each element in order.
// CHECK: linalg.generic {{.*}} outs({{.*}} : tensor<2x2xi8>)
// CHECK: tensor.collapse_shape
// CHECK: tensor.extract
func.func @main(%x: tensor<2xi8>, %to: tensor<4xi8>) -> (tensor<4xi8>, tensor<4xi8>) {
  %repeats = arith.constant dense<[0, 0, 1, 1]> : tensor<4xi32>
  %a = linalg.generic #each ins(%repeats : tensor<4xi32>) outs(%to : tensor<4xi8>) {
  ^bb0(%source: i32, %out: i8):
    %i = arith.index_cast %source : i32 to index
    %v = tensor.extract %x[%i] : tensor<2xi8>
    linalg.yield %v : i8
  } -> tensor<4xi8>
  %uneven = arith.constant dense<[0, 1, 1, 1]> : tensor<4xi32>
  %b = linalg.generic #each ins(%uneven : tensor<4xi32>) outs(%to : tensor<4xi8>) {
  ^bb0(%source: i32, %out: i8):
    %i = arith.index_cast %source : i32 to index
    %v = tensor.extract %x[%i] : tensor<2xi8>
    linalg.yield %v : i8
  } -> tensor<4xi8>
  return %a, %b : tensor<4xi8>, tensor<4xi8>
}
