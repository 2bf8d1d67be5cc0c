// RUN: ferrule-opt %s --split-input-file --elide-copies | FileCheck %s

!left = memref<2x3xf32, strided<[6, 1]>>
!right = memref<2x3xf32, strided<[6, 1], offset: 3>>

// Both parts of a concatenation are written in place, in the caller's output.
// CHECK-LABEL: func @concatenation
// CHECK-NOT: memref.alloc
// CHECK: loop.view %arg1[%c0{{.*}}] : memref<2x6xf32> to memref<2x3xf32, strided<[6, 1], offset: ?>>
// CHECK: loop.view %arg1[%c3{{.*}}]
// CHECK-NOT: memref.copy
func.func @concatenation(%v: f32, %out: memref<2x6xf32>) {
  %a = memref.alloc() : memref<2x3xf32>
  linalg.fill ins(%v : f32) outs(%a : memref<2x3xf32>)
  %b = memref.alloc() : memref<2x3xf32>
  linalg.fill ins(%v : f32) outs(%b : memref<2x3xf32>)
  %both = memref.alloc() : memref<2x6xf32>
  %left = memref.subview %both[0, 0] [2, 3] [1, 1] : memref<2x6xf32> to !left
  memref.copy %a, %left : memref<2x3xf32> to !left
  %right = memref.subview %both[0, 3] [2, 3] [1, 1] : memref<2x6xf32> to !right
  memref.copy %b, %right : memref<2x3xf32> to !right
  memref.copy %both, %out : memref<2x6xf32> to memref<2x6xf32>
  return
}

// -----

// CHECK-LABEL: func @destination_is_filled_in_between
// CHECK: memref.copy
func.func @destination_is_filled_in_between(%v: f32, %w: f32, %out: memref<6xf32>) {
  %a = memref.alloc() : memref<3xf32>
  linalg.fill ins(%v : f32) outs(%a : memref<3xf32>)
  linalg.fill ins(%w : f32) outs(%out : memref<6xf32>)
  %part = memref.subview %out[0] [3] [2] : memref<6xf32> to memref<3xf32, strided<[2]>>
  memref.copy %a, %part : memref<3xf32> to memref<3xf32, strided<[2]>>
  return
}

// -----

// CHECK-LABEL: func @reader_needs_it_dense
// CHECK-COUNT-2: memref.copy
func.func @reader_needs_it_dense(%v: f32, %out: memref<2x6xf32>, %other: memref<3xf32>) {
  %a = memref.alloc() : memref<2x3xf32>
  linalg.fill ins(%v : f32) outs(%a : memref<2x3xf32>)
  %flat = memref.collapse_shape %a [[0, 1]] : memref<2x3xf32> into memref<6xf32>
  %middle = memref.subview %flat[2] [3] [1] : memref<6xf32> to memref<3xf32, strided<[1], offset: 2>>
  memref.copy %middle, %other : memref<3xf32, strided<[1], offset: 2>> to memref<3xf32>
  %left = memref.subview %out[0, 0] [2, 3] [1, 1] : memref<2x6xf32> to memref<2x3xf32, strided<[6, 1]>>
  memref.copy %a, %left : memref<2x3xf32> to memref<2x3xf32, strided<[6, 1]>>
  return
}
