// RUN: ferrule-opt %s --lower-elementwise | FileCheck %s

#same = affine_map<(i, j) -> (i, j)>
#swapped = affine_map<(i, j) -> (j, i)>

// CHECK-LABEL: func @contiguous
// CHECK: scf.for {{.*}} to %c48
// CHECK-NOT: scf.for
// CHECK: loop.vectorize
func.func @contiguous(%x: memref<6x8xf32>, %y: memref<6x8xf32>) {
  linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
    ins(%x : memref<6x8xf32>) outs(%y : memref<6x8xf32>) {
  ^bb0(%a: f32, %unused: f32):
    %0 = math.exp %a : f32
    linalg.yield %0 : f32
  }
  return
}

// Three channels are too few for a vector, so the loop runs over pixels.
// CHECK-LABEL: func @interleave
// CHECK: scf.for {{.*}} to %c40
// CHECK-COUNT-3: memref.store
// CHECK-NEXT: loop.vectorize
func.func @interleave(%x: memref<3x40xf32>, %y: memref<40x3xf32>) {
  linalg.generic {indexing_maps = [#swapped, #same], iterator_types = ["parallel", "parallel"]}
    ins(%x : memref<3x40xf32>) outs(%y : memref<40x3xf32>) {
  ^bb0(%a: f32, %unused: f32):
    linalg.yield %a : f32
  }
  return
}

// CHECK-LABEL: func @reduction
// CHECK: %[[SUM:.+]] = scf.for {{.*}} iter_args
// CHECK-NOT: memref.store
// CHECK: loop.vectorize
// CHECK: memref.store %[[SUM]]
func.func @reduction(%x: memref<6x8xf32>, %y: memref<6xf32>) {
  linalg.generic {indexing_maps = [#same, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
    ins(%x : memref<6x8xf32>) outs(%y : memref<6xf32>) {
  ^bb0(%a: f32, %sum: f32):
    %0 = arith.addf %sum, %a : f32
    linalg.yield %0 : f32
  }
  return
}
