// RUN: ferrule-opt %s | ferrule-opt | FileCheck %s
// RUN: ferrule-opt %s --bufferize --lower-to-reference | FileCheck %s --check-prefix=LOWERED

// CHECK: nn.sequential "scatter" ins(%{{.*}} : tensor<f32>) outs(%{{.*}} : tensor<4xf32>)
// CHECK: memref.store

// The caller's input is copied before it is updated.
// LOWERED-LABEL: func.func @main
// LOWERED: %[[COPY:.*]] = memref.alloc
// LOWERED: %[[VALUE:.*]] = memref.load %arg1[]
// LOWERED-NEXT: memref.store %[[VALUE]], %[[COPY]][%c2]
// LOWERED-NOT: nn.sequential
func.func @main(%data: tensor<4xf32>, %update: tensor<f32>) -> tensor<4xf32> {
  %result = nn.sequential "scatter" ins(%update : tensor<f32>) outs(%data : tensor<4xf32>) {
  ^bb0(%from: memref<f32>, %to: memref<4xf32>):
    %place = arith.constant 2 : index
    %value = memref.load %from[] : memref<f32>
    memref.store %value, %to[%place] : memref<4xf32>
  } -> tensor<4xf32>
  return %result : tensor<4xf32>
}
