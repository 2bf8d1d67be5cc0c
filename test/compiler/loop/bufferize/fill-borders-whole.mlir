// RUN: ferrule-opt %s --fill-borders-whole | FileCheck %s

!column = memref<4x1xi8, strided<[5, 1]>>
!rest = memref<4x4xi8, strided<[5, 1], offset: 1>>

// The border of the first buffer is filled with the rest, ahead of the copy. The second fill is no
// border, and must overwrite what was copied.
// CHECK: linalg.fill {{.*}} memref<4x5xi8>)
// CHECK-NEXT: memref.copy
// CHECK-NOT: linalg.fill
// CHECK: memref.copy
// CHECK: linalg.fill {{.*}} memref<4x1xi8
func.func @main(%x: memref<4x4xi8>, %y: memref<4x5xi8>) {
  %value = arith.constant 7 : i8
  %padded = memref.alloc() : memref<4x5xi8>
  %inside = memref.subview %padded[0, 1] [4, 4] [1, 1] : memref<4x5xi8> to !rest
  memref.copy %x, %inside : memref<4x4xi8> to !rest
  %left = memref.subview %padded[0, 0] [4, 1] [1, 1] : memref<4x5xi8> to !column
  linalg.fill {loop.border} ins(%value : i8) outs(%left : !column)
  memref.copy %padded, %y : memref<4x5xi8> to memref<4x5xi8>
  %first = memref.subview %padded[0, 0] [4, 1] [1, 1] : memref<4x5xi8> to !column
  linalg.fill ins(%value : i8) outs(%first : !column)
  return
}
