// RUN: ferrule-opt %s --split-input-file --form-layers --fuse-bands | FileCheck %s

!in = memref<1x66x66x4xf32>
!wide = memref<1x66x66x32xf32>
!out = memref<1x64x64x32xf32>

// The 66 rows in between become a window that fits half of this target's 256 KiB.
// CHECK-LABEL: func @chain
// CHECK: %[[WINDOW:.+]] = memref.alloc() {loop.name = "window"} : memref<4x15x2112xf32>
// CHECK-NEXT: loop.scope "expand" {{.*}} kernel = "conv+depthwise_conv"
// CHECK: scf.for
// CHECK: memref.copy {{.*}} memref<2x2112xf32
// CHECK: nn.conv {{.*}} memref<1x?x66x4xf32
// CHECK: nn.conv {{.*}}groups = 32
// CHECK-NOT: loop.scope
func.func @chain(%x: !in, %y: !out) {
  %p = memref.get_global @pointwise : memref<32x4x1x1xf32>
  %d = memref.get_global @depthwise : memref<32x1x3x3xf32>
  %wide = memref.alloc() : !wide
  nn.conv nhwc ins(%x, %p : !in, memref<32x4x1x1xf32>) outs(%wide : !wide) loc("expand")
  nn.conv nhwc ins(%wide, %d : !wide, memref<32x1x3x3xf32>) outs(%y : !out) {groups = 32 : si64} loc("filter")
  return
}
memref.global "private" constant @pointwise : memref<32x4x1x1xf32> = dense<1.0>
memref.global "private" constant @depthwise : memref<32x1x3x3xf32> = dense<1.0>

// -----

!in = memref<1x66x66x4xf32>
!wide = memref<1x66x66x32xf32>
!out = memref<1x64x64x32xf32>

// CHECK-LABEL: func @read_again_later
// CHECK-NOT: window
func.func @read_again_later(%x: !in, %y: !out, %z: !wide) {
  %p = memref.get_global @pointwise : memref<32x4x1x1xf32>
  %d = memref.get_global @depthwise : memref<32x1x3x3xf32>
  %wide = memref.alloc() : !wide
  nn.conv nhwc ins(%x, %p : !in, memref<32x4x1x1xf32>) outs(%wide : !wide) loc("expand")
  nn.conv nhwc ins(%wide, %d : !wide, memref<32x1x3x3xf32>) outs(%y : !out) {groups = 32 : si64} loc("filter")
  memref.copy %wide, %z : !wide to !wide loc("keep")
  return
}
memref.global "private" constant @pointwise : memref<32x4x1x1xf32> = dense<1.0>
memref.global "private" constant @depthwise : memref<32x1x3x3xf32> = dense<1.0>
