// RUN: ferrule-opt %s --flatten-tensor | FileCheck %s

// CHECK: #[[INDEX:.+]] = affine_map<()[s0] -> (s0 * 2 + 5)>
// CHECK: func @main(%[[X:.+]]: memref<12xf32>, %[[I:.+]]: index)
// CHECK: %[[A:.+]] = memref.alloc() : memref<8xf32>
// CHECK: %[[AT:.+]] = affine.apply #[[INDEX]]()[%[[I]]]
// CHECK: memref.load %[[X]][%[[AT]]]
// CHECK: memref.store %{{.+}}, %[[A]][%c6]
func.func @main(%x: memref<3x4xf32>, %i: index) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %a = memref.alloc() : memref<2x4xf32>
  %row = memref.subview %x[1, 1] [1, 2] [1, 2] : memref<3x4xf32> to memref<2xf32, strided<[2], offset: 5>>
  %v = memref.load %row[%i] : memref<2xf32, strided<[2], offset: 5>>
  memref.store %v, %a[%c1, %c2] : memref<2x4xf32>
  return
}
