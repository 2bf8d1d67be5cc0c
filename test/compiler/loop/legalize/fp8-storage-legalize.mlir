// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --fp8-storage-legalize | FileCheck %s

// CHECK-LABEL: func @main(%arg0: memref<?xi8>)
func.func @main(%a: memref<?xf8E5M2>) {
  return
}

// -----

// CHECK-LABEL: func @leaves_other_types(%arg0: memref<?xbf16>, %arg1: memref<?xf32>)
func.func @leaves_other_types(%a: memref<?xbf16>, %b: memref<?xf32>) {
  return
}

// -----

func.func @still_computes(%x: f8E5M2) -> f8E5M2 {
  // expected-error @below {{run fp8-compute-legalize first}}
  %sum = arith.addf %x, %x : f8E5M2
  return %sum : f8E5M2
}

// -----

// CHECK: memref<2xi8> = dense<[60, -64]>
// CHECK: loop.encode_float %{{.+}} as f8E5M2 : f32 to i8
// CHECK: loop.decode_float %{{.+}} as f8E5M2 : i8 to f32
memref.global "private" constant @table : memref<2xf8E5M2> = dense<[1.0, -2.0]>
func.func @main(%x: memref<2xf32>, %y: memref<2xf32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %table = memref.get_global @table : memref<2xf8E5M2>
  scf.for %i = %c0 to %c2 step %c1 {
    %wide = memref.load %x[%i] : memref<2xf32>
    %narrow = arith.truncf %wide : f32 to f8E5M2
    %rounded = arith.extf %narrow : f8E5M2 to f32
    %entry = memref.load %table[%i] : memref<2xf8E5M2>
    %factor = arith.extf %entry : f8E5M2 to f32
    %product = arith.mulf %rounded, %factor : f32
    memref.store %product, %y[%i] : memref<2xf32>
  }
  return
}
