// RUN: ferrule-opt %s --split-input-file --lower-elementwise | FileCheck %s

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

// -----

module attributes {ferrule.target = "c_static -mcpu=x86-64-v3 -parallel=0"} {
  // An input that lies transposed goes through the stack, a block at a time.
  // CHECK-LABEL: func @transposed
  // CHECK: %[[STACK:.+]] = memref.alloca() {{.*}} memref<16x64xf32>
  // CHECK: memref.copy {{.*}} memref<16x64xf32, strided<[1, 32], {{.*}} to memref<16x64xf32, strided<[64, 1]
  // CHECK: arith.negf
  func.func @transposed(%x: memref<128x32xf32>, %y: memref<32x128xf32>) {
    linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>],
                    iterator_types = ["parallel", "parallel"]}
        ins(%x : memref<128x32xf32>) outs(%y : memref<32x128xf32>) {
    ^bb0(%a: f32, %unused: f32):
      %b = arith.negf %a : f32
      linalg.yield %b : f32
    }
    return
  }
}
