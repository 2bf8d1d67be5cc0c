// RUN: ferrule-opt %s --split-input-file --fuse-rows | FileCheck %s

#all = affine_map<(h, q, k) -> (h, q, k)>
#row = affine_map<(h, q, k) -> (h, q)>
!qv = memref<3x500x8xf32>
!keys = memref<3x8x500xf32>
!scores = memref<3x500x500xf32>
!sums = memref<3x500xf32>

// No more than 24 rows of the scores exist at a time in each thread.
// CHECK-LABEL: func @attention
// CHECK-NOT: memref<3x500x500xf32>
// CHECK: memref.alloc() {loop.name = "rows"} : memref<4x24x500xf32>
// CHECK: loop.scope "scores" {{.*}} kernel = "attention", macs = 12000000
// CHECK: loop.ranges
// CHECK: scf.for
// CHECK: nn.matmul ins({{.*}} : memref<1x?x8xf32{{.*}}, memref<1x8x500xf32
// CHECK: math.exp
// CHECK: nn.matmul ins({{.*}} : memref<1x?x500xf32{{.*}}, memref<1x500x8xf32
// CHECK-NOT: loop.scope
func.func @attention(%q: !qv, %k: !keys, %v: !qv, %y: !qv) {
  %zero = arith.constant 0.0 : f32
  %scores = memref.alloc() : !scores
  %sums = memref.alloc() : !sums
  %shares = memref.alloc() : !scores
  nn.matmul ins(%q, %k : !qv, !keys) outs(%scores : !scores) loc("scores")
  linalg.fill ins(%zero : f32) outs(%sums : !sums) loc("softmax")
  linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%scores : !scores) outs(%sums : !sums) {
  ^bb0(%x: f32, %sum: f32):
    %e = math.exp %x : f32
    %next = arith.addf %sum, %e : f32
    linalg.yield %next : f32
  } loc("softmax")
  linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%scores, %sums : !scores, !sums) outs(%shares : !scores) {
  ^bb0(%x: f32, %sum: f32, %out: f32):
    %share = arith.divf %x, %sum : f32
    linalg.yield %share : f32
  } loc("softmax")
  nn.matmul ins(%shares, %v : !scores, !qv) outs(%y : !qv) loc("values")
  return
}

// -----

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
!square = memref<200x200xf32>

// Each row of the result needs the sums of all rows.
// CHECK-LABEL: func @reads_other_rows
// CHECK-NOT: loop.scope
func.func @reads_other_rows(%x: !square, %y: !square) {
  %zero = arith.constant 0.0 : f32
  %sums = memref.alloc() : memref<200xf32>
  linalg.fill ins(%zero : f32) outs(%sums : memref<200xf32>) loc("sum")
  linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !square) outs(%sums : memref<200xf32>) {
  ^bb0(%a: f32, %sum: f32):
    %next = arith.addf %sum, %a : f32
    linalg.yield %next : f32
  } loc("sum")
  linalg.generic {indexing_maps = [#row, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%sums, %sums : memref<200xf32>, memref<200xf32>) outs(%y : !square) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %product = arith.mulf %a, %b : f32
    linalg.yield %product : f32
  } loc("scale")
  return
}

// -----

!shares = memref<3x500x500xf32>
!values = memref<3x500x8xf32>

// A sum over all the heads of a token does not take in the product before it.
// CHECK-LABEL: func @token_spans_heads
// CHECK-NOT: loop.scope
// CHECK: nn.matmul ins(%arg0, %arg1
func.func @token_spans_heads(%shares: !shares, %v: !values, %y: memref<500xf32>) {
  %zero = arith.constant 0.0 : f32
  %mixed = memref.alloc() : !values
  %sums = memref.alloc() : memref<500xf32>
  nn.matmul ins(%shares, %v : !shares, !values) outs(%mixed : !values) loc("values")
  linalg.fill ins(%zero : f32) outs(%sums : memref<500xf32>) loc("sum")
  linalg.generic {indexing_maps = [affine_map<(q, h, i) -> (h, q, i)>, affine_map<(q, h, i) -> (q)>],
                  iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%mixed : !values) outs(%sums : memref<500xf32>) {
  ^bb0(%x: f32, %sum: f32):
    %next = arith.addf %sum, %x : f32
    linalg.yield %next : f32
  } loc("sum")
  memref.copy %sums, %y : memref<500xf32> to memref<500xf32> loc("sum")
  return
}
