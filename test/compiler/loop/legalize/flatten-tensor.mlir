// RUN: ferrule-opt %s --split-input-file --flatten-tensor | FileCheck %s

// CHECK-LABEL: func @main()
// CHECK: %[[FLAT:.+]] = memref.alloca() : memref<8xf32>
// CHECK: memref.store %cst, %[[FLAT]][%c6]
func.func @main() {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %one = arith.constant 1.0 : f32
  %a = memref.alloca() : memref<2x4xf32>
  memref.store %one, %a[%c1, %c2] : memref<2x4xf32>
  return
}

// -----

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

// -----

// CHECK-LABEL: func @flat_already
// CHECK-NEXT: memref.store %arg2, %arg0[%arg1] : memref<8xf32>
func.func @flat_already(%a: memref<8xf32>, %i: index, %v: f32) {
  memref.store %v, %a[%i] : memref<8xf32>
  return
}

// -----

// CHECK-LABEL: func @main(%arg0: memref<12xi32>, %arg1: memref<12xi32>
func.func @main(%x: memref<3x4xi32>, %y: memref<4x3xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  scf.for %i = %c0 to %c3 step %c1 {
    scf.for %j = %c0 to %c4 step %c1 {
      %v = memref.load %x[%i, %j] : memref<3x4xi32>
      memref.store %v, %y[%j, %i] : memref<4x3xi32>
    }
  }
  return
}
