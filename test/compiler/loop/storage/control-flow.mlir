// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --bufferize --storage-rewrite --verify-storage | FileCheck %s

// Each carried tensor has one buffer, and a swap saves the value that it overwrites first.
// CHECK-LABEL: func @main(
// CHECK: %[[A:.+]] = memref.view
// CHECK: %[[B:.+]] = memref.view
// CHECK: scf.for %{{.+}} = %{{.+}} to %{{.+}} step %{{[a-z0-9_]+}} {
// CHECK: memref.copy %{{.+}}, %[[SAVED:[a-z0-9_]+]]
// CHECK-NEXT: memref.copy %[[B]], %[[A]]
// CHECK-NEXT: memref.copy %[[SAVED]], %[[B]]
func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x, %b = %y) -> (tensor<4xf32>, tensor<4xf32>) {
    scf.yield %b, %a : tensor<4xf32>, tensor<4xf32>
  } {ferrule.control}
  return %r#0 : tensor<4xf32>
}

// -----

// A state is updated where it lies: one row is copied, and there is no arena.
// CHECK-LABEL: func @main(
// CHECK-SAME: %[[ROW:[a-z0-9]+]]: memref<1x4xf32>, %[[CACHE:[a-z0-9]+]]: memref<8x4xf32>, %{{[a-z0-9]+}}: memref<0xi8>
// CHECK: %[[PLACE:.+]] = memref.subview %[[CACHE]][2, 0]
// CHECK-NEXT: memref.copy %[[ROW]], %[[PLACE]]
// CHECK-NEXT: return
func.func @main(%row: tensor<1x4xf32>, %cache: tensor<8x4xf32>) -> tensor<8x4xf32> attributes {
  ferrule.signature = {
    inputs = [{name = "row", dtype = "f32", shape = affine_map<() -> (1, 4)>},
              {name = "old", dtype = "f32", shape = affine_map<() -> (8, 4)>, state = "new"}],
    outputs = [{name = "new", dtype = "f32", shape = affine_map<() -> (8, 4)>, state = "old"}]}} {
  %new = tensor.insert_slice %row into %cache[2, 0] [1, 4] [1, 1] : tensor<1x4xf32> into tensor<8x4xf32>
  return %new : tensor<8x4xf32>
}

// -----

// The loop's own two buffers share their place, but not that of the one which each iteration reads.
// CHECK-LABEL: func @main(
// CHECK-SAME: memref<128xi8> {loop.arena}
func.func @main(%x: memref<16xf32>) attributes {ferrule.signature = {}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %outer = memref.alloc() : memref<16xf32>
  memref.copy %x, %outer : memref<16xf32> to memref<16xf32>
  scf.for %i = %c0 to %c3 step %c1 {
    %first = memref.alloc() : memref<16xf32>
    memref.copy %outer, %first : memref<16xf32> to memref<16xf32>
    %second = memref.alloc() : memref<16xf32>
    memref.copy %x, %second : memref<16xf32> to memref<16xf32>
  } {ferrule.control}
  return
}

// -----

// Only the second iteration shows that this plan is wrong.
func.func @main(%x: memref<16xf32>, %arena: memref<64xi8> {loop.arena}) attributes {ferrule.signature = {}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  // expected-error @below {{buffer is overwritten while it is live}}
  %outer = memref.view %arena[%c0][] : memref<64xi8> to memref<16xf32>
  scf.for %i = %c0 to %c3 step %c1 {
    memref.copy %outer, %x : memref<16xf32> to memref<16xf32>
    // expected-note @below {{by this one}}
    %inner = memref.view %arena[%c0][] : memref<64xi8> to memref<16xf32>
    memref.copy %x, %inner : memref<16xf32> to memref<16xf32>
  } {ferrule.control}
  return
}
