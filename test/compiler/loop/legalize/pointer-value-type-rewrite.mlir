// RUN: ferrule-opt %s --split-input-file --pointer-value-type-rewrite | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: %[[A:.+]] = memref.alloca() : memref<4xvector<4xf32>>
// CHECK: memref.store %cst, %[[A]][%c0
func.func @main() {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %ones = arith.constant dense<1.0> : vector<4xf32>
  %a = memref.alloca() : memref<16xf32>
  loop.store %ones, %a[%c0] count %c4 : vector<4xf32> to memref<16xf32>
  return
}

// -----

// CHECK-LABEL: func @unaligned_partial_or_scalar
// CHECK-COUNT-3: memref.alloca() : memref<16xf32>
func.func @unaligned_partial_or_scalar(%v: vector<4xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %a = memref.alloca() : memref<16xf32>
  %b = memref.alloca() : memref<16xf32>
  %c = memref.alloca() : memref<16xf32>
  loop.store %v, %a[%c2] count %c4 : vector<4xf32> to memref<16xf32>
  loop.store %v, %b[%c0] count %c2 : vector<4xf32> to memref<16xf32>
  loop.store %v, %c[%c0] count %c4 : vector<4xf32> to memref<16xf32>
  %first = memref.load %c[%c0] : memref<16xf32>
  return %first : f32
}

// A value that the loop carries does not step as its counter does.
// CHECK-LABEL: func @carried_offset
// CHECK: memref.alloca() : memref<16xf32>
func.func @carried_offset(%v: vector<4xf32>, %start: index) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %a = memref.alloca() : memref<16xf32>
  scf.for %i = %c0 to %c4 step %c4 iter_args(%at = %start) -> index {
    loop.store %v, %a[%at] count %c4 : vector<4xf32> to memref<16xf32>
    scf.yield %at : index
  }
  return
}

// -----

// CHECK-LABEL: func @main
// CHECK: memref<2xvector<8xi32>>
module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
    %c0 = arith.constant 0 : index
    %c8 = arith.constant 8 : index
    %c16 = arith.constant 16 : index
    loop.scope "swap_halves" {
      %t = memref.alloca() : memref<16xi32>
      scf.for %i = %c0 to %c16 step %c8 {
        %v = loop.load %x[%i] count %c8 : memref<16xi32> to vector<8xi32>
        %other = affine.apply affine_map<()[i] -> (8 - i)>()[%i]
        loop.store %v, %t[%other] count %c8 : vector<8xi32> to memref<16xi32>
      }
      scf.for %i = %c0 to %c16 step %c8 {
        %v = loop.load %t[%i] count %c8 : memref<16xi32> to vector<8xi32>
        loop.store %v, %y[%i] count %c8 : vector<8xi32> to memref<16xi32>
      }
    }
    return
  }
}
