// RUN: ferrule-opt %s --split-input-file --bufferize | FileCheck %s

// Only the border is filled, and the result goes to an argument.
// CHECK: func @main(%[[X:.+]]: memref<4xf32>, %[[Y:.+]]: memref<7xf32>)
// CHECK-SAME: ferrule.signature
// CHECK: %[[PADDED:.+]] = memref.alloc()
// CHECK: linalg.fill {{.*}} memref<1xf32
// CHECK: linalg.fill {{.*}} memref<2xf32
// CHECK: memref.copy %[[X]]
// CHECK-NEXT: memref.copy %[[PADDED]], %[[Y]]
func.func @main(%x: tensor<4xf32>) -> tensor<7xf32> {
  %zero = arith.constant 0.0 : f32
  %0 = tensor.pad %x low[1] high[2] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<4xf32> to tensor<7xf32>
  return %0 : tensor<7xf32>
}

// -----

// Nine parts are eight and one.
// CHECK: func @main(%arg0: memref<1xf32>
// CHECK: %[[EIGHT:.+]] = memref.alloc() {{.*}} memref<8xf32>
// CHECK-COUNT-8: memref.copy %arg0
// CHECK: memref.alloc() {{.*}} memref<9xf32>
// CHECK: memref.copy %[[EIGHT]]
func.func @main(%x: tensor<1xf32>) -> tensor<9xf32> {
  %y = tensor.concat dim(0) %x, %x, %x, %x, %x, %x, %x, %x, %x : (tensor<1xf32>, tensor<1xf32>, tensor<1xf32>,
      tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<9xf32>
  return %y : tensor<9xf32>
}
