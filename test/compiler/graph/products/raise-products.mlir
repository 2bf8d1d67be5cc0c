// RUN: ferrule-opt %s --raise-products | FileCheck %s

#ik = affine_map<(i, j, k) -> (i, k)>
#jk = affine_map<(i, j, k) -> (j, k)>
#ij = affine_map<(i, j, k) -> (i, j)>
#both = affine_map<(i, k) -> (i, k)>
#row = affine_map<(i, k) -> (i)>

// CHECK-LABEL: func @ik_jk
// CHECK: linalg.transpose ins(%arg1
// CHECK: nn.matmul ins(%arg0, {{.*}} : tensor<4x3xf32>, tensor<3x5xf32>)
// CHECK-NOT: linalg.generic
func.func @ik_jk(%a: tensor<4x3xf32>, %b: tensor<5x3xf32>, %out: tensor<4x5xf32>) -> tensor<4x5xf32> {
  %zero = arith.constant 0.0 : f32
  %start = linalg.fill ins(%zero : f32) outs(%out : tensor<4x5xf32>) -> tensor<4x5xf32>
  %y = linalg.generic {indexing_maps = [#ik, #jk, #ij], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<4x3xf32>, tensor<5x3xf32>) outs(%start : tensor<4x5xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<4x5xf32>
  return %y : tensor<4x5xf32>
}

// Dot products of rows use each element once, so a tile would gain nothing.
// CHECK-LABEL: func @ik_ik
// CHECK-NOT: nn.matmul
func.func @ik_ik(%a: tensor<4x3xf32>, %b: tensor<4x3xf32>, %out: tensor<4xf32>) -> tensor<4xf32> {
  %zero = arith.constant 0.0 : f32
  %start = linalg.fill ins(%zero : f32) outs(%out : tensor<4xf32>) -> tensor<4xf32>
  %y = linalg.generic {indexing_maps = [#both, #both, #row], iterator_types = ["parallel", "reduction"]}
      ins(%a, %b : tensor<4x3xf32>, tensor<4x3xf32>) outs(%start : tensor<4xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @starts_elsewhere
// CHECK-NOT: nn.matmul
func.func @starts_elsewhere(%a: tensor<4x3xf32>, %b: tensor<5x3xf32>, %start: tensor<4x5xf32>) -> tensor<4x5xf32> {
  %y = linalg.generic {indexing_maps = [#ik, #jk, #ij], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<4x3xf32>, tensor<5x3xf32>) outs(%start : tensor<4x5xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<4x5xf32>
  return %y : tensor<4x5xf32>
}
