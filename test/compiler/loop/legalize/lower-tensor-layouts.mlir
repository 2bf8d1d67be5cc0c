// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --lower-tensor-layouts | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: %[[A:.+]] = memref.alloca() : memref<39xi32>
// CHECK: memref.store %c7_i32, %[[A]][%c38]
func.func @main() {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %k7 = arith.constant 7 : i32
  %a = memref.alloca() : memref<3x4xi32, strided<[16, 2]>>
  memref.store %k7, %a[%c2, %c3] : memref<3x4xi32, strided<[16, 2]>>
  return
}

// -----

// CHECK-LABEL: func @no_layout
// CHECK: memref.alloc() : memref<3x4xi32>
func.func @no_layout() -> memref<3x4xi32> {
  %a = memref.alloc() : memref<3x4xi32>
  return %a : memref<3x4xi32>
}

// -----

func.func @backwards() -> memref<4xi32, strided<[-1]>> {
  // expected-error @below {{can give a negative position}}
  %a = memref.alloc() : memref<4xi32, strided<[-1]>>
  return %a : memref<4xi32, strided<[-1]>>
}

// -----

// CHECK-LABEL: func @main
// CHECK: memref.alloc() : memref<4x4xi32>
// CHECK: memref.alloc() : memref<48xi32>
!blocked = memref<16xi32, affine_map<(i) -> (i mod 4, i floordiv 4)>>
!spread = memref<16xi32, strided<[3], offset: 2>>
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %blocked = memref.alloc() : !blocked
  %spread = memref.alloc() : !spread
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    memref.store %v, %blocked[%i] : !blocked
  }
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %blocked[%i] : !blocked
    memref.store %v, %spread[%i] : !spread
  }
  memref.copy %spread, %y : !spread to memref<16xi32>
  return
}
