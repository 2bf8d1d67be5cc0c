// RUN: ferrule-opt %s --split-input-file --form-layers --stream-rows=arena=0 | FileCheck %s
// RUN: ferrule-opt %s --split-input-file --form-layers --stream-rows=arena=65536 | FileCheck %s --check-prefix=ROOMY

!in = memref<1x18x18x2xf32>
!wide = memref<1x18x18x8xf32>
!out = memref<1x16x16x8xf32>

// Three of the 18 rows in between are enough.
// ROOMY-NOT: window
// CHECK-LABEL: func @chain
// CHECK: memref.alloc() {loop.name = "window"} : memref<3x144xf32>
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

// CHECK-LABEL: func @batch_of_two
// CHECK-NOT: window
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
