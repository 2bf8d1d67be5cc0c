// RUN: ferrule-opt %s --lower-to-reference | FileCheck %s
// RUN: ferrule-opt %s --lower-to-reference=keep-kernels | FileCheck %s --check-prefix=KEEP

// CHECK: module attributes {loop.reference}
// CHECK-NOT: loop.tile
// CHECK: arith.constant 0xFF800000 : f32
// CHECK: arith.maximumf

// KEEP-NOT: loop.reference
// KEEP: loop.tile max
func.func @main(%x: memref<1x1x2x2x4xf32>, %y: memref<1x1x4xf32>) {
  loop.tile max ins(%x : memref<1x1x2x2x4xf32>) outs(%y : memref<1x1x4xf32>) {microkernel = "fr_tile_max_f32"}
  return
}
