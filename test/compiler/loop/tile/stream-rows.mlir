// RUN: ferrule-opt %s --split-input-file --form-layers --stream-rows=arena=0 | FileCheck %s
// RUN: ferrule-opt %s --split-input-file --form-layers --stream-rows=arena=65536 | FileCheck %s --check-prefix=ROOMY

!in = memref<1x18x18x2xf32>
!wide = memref<1x18x18x8xf32>
!out = memref<1x16x16x8xf32>

// Three of the 18 rows in between are enough.
// ROOMY-NOT: window
// CHECK-LABEL: func @chain
// CHECK: memref.alloc() {loop.name = "window"} : memref<1x3x144xf32>
// CHECK-NEXT: loop.scope "expand" {{.*}} kernel = "conv+depthwise_conv"
// CHECK: scf.for
// CHECK: memref.copy
// CHECK: nn.conv {{.*}} memref<1x1x18x2xf32
// CHECK: nn.conv {{.*}} memref<1x3x18x8xf32, {{.*}}groups = 8
func.func @chain(%x: !in, %y: !out) {
  %p = memref.get_global @pointwise : memref<8x2x1x1xf32>
  %d = memref.get_global @depthwise : memref<8x1x3x3xf32>
  %wide = memref.alloc() : !wide
  nn.conv nhwc ins(%x, %p : !in, memref<8x2x1x1xf32>) outs(%wide : !wide) loc("expand")
  nn.conv nhwc ins(%wide, %d : !wide, memref<8x1x3x3xf32>) outs(%y : !out) {groups = 8 : si64} loc("filter")
  return
}
memref.global "private" constant @pointwise : memref<8x2x1x1xf32> = dense<1.0>
memref.global "private" constant @depthwise : memref<8x1x3x3xf32> = dense<1.0>

// -----

!image = memref<2x16x16x8xf32>

// The images of a batch take turns in one window.
// CHECK-LABEL: func @batch_of_two
// CHECK: "window"} : memref<1x1x128xf32>
// CHECK: loop.name = "batch"
func.func @batch_of_two(%x: !image, %y: !image) {
  %between = memref.alloc() : !image
  memref.copy %x, %between : !image to !image loc("first")
  memref.copy %between, %y : !image to !image loc("second")
  return
}

// -----

!image = memref<1x16x16x8xf32>

// The second copy would overwrite rows that the first has yet to read.
// CHECK-LABEL: func @updates_its_input
// CHECK-NOT: window
func.func @updates_its_input(%x: !image) {
  %between = memref.alloc() : !image
  memref.copy %x, %between : !image to !image loc("first")
  memref.copy %between, %x : !image to !image loc("second")
  return
}

// -----

!rows = memref<9x32xf32>
#same = affine_map<(i, j) -> (i, j)>

// The sum takes the place of %b, since %a is read again.
// CHECK-LABEL: func @sum_in_place
// CHECK: linalg.generic {{.*}} ins(%{{[^,]+}}, %[[B:[^ ]+]] : {{.*}} outs(%[[B]] :
func.func @sum_in_place(%x: !rows, %y: !rows, %z: !rows) {
  %a = memref.alloc() : !rows
  %b = memref.alloc() : !rows
  %sum = memref.alloc() : !rows
  memref.copy %x, %a : !rows to !rows loc("a")
  memref.copy %x, %b : !rows to !rows loc("b")
  linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%a, %b : !rows, !rows) outs(%sum : !rows) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %r = arith.addf %p, %q : f32
    linalg.yield %r : f32
  } loc("sum")
  memref.copy %sum, %y : !rows to !rows loc("y")
  memref.copy %a, %z : !rows to !rows loc("z")
  return
}
