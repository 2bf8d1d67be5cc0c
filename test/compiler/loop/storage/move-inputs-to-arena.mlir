// RUN: ferrule-opt %s --bufferize --move-inputs-to-arena | FileCheck %s

// The second input is never read, and takes no room.
// CHECK-LABEL: func @main
// CHECK: %[[INPUT:.+]] = memref.alloc() {loop.holds_input = 0 : i64} : memref<4xf32>
// CHECK-NOT: loop.holds_input
// CHECK: memref.copy %[[INPUT]], %arg2
func.func @main(%x: tensor<4xf32>, %unused: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
