// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --fp16-storage-legalize | FileCheck %s

// CHECK-LABEL: func @main(%arg0: memref<?xi16>)
func.func @main(%a: memref<?xf16>) {
  return
}

// -----

// CHECK-LABEL: func @leaves_other_types(%arg0: memref<?xbf16>, %arg1: memref<?xf32>)
func.func @leaves_other_types(%a: memref<?xbf16>, %b: memref<?xf32>) {
  return
}

// -----

func.func @still_computes(%x: f16) -> f16 {
  // expected-error @below {{run fp16-compute-legalize first}}
  %sum = arith.addf %x, %x : f16
  return %sum : f16
}

// -----

// CHECK: memref<2xi16> = dense<[15360, -16384]>
// CHECK: loop.encode_float %{{.+}} as f16 : f32 to i16
// CHECK: loop.decode_float %{{.+}} as f16 : i16 to f32
memref.global "private" constant @table : memref<2xf16> = dense<[1.0, -2.0]>
func.func @main(%x: memref<2xf32>, %y: memref<2xf32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %table = memref.get_global @table : memref<2xf16>
  scf.for %i = %c0 to %c2 step %c1 {
    %wide = memref.load %x[%i] : memref<2xf32>
    %narrow = arith.truncf %wide : f32 to f16
    %rounded = arith.extf %narrow : f16 to f32
    %entry = memref.load %table[%i] : memref<2xf16>
    %factor = arith.extf %entry : f16 to f32
    %product = arith.mulf %rounded, %factor : f32
    memref.store %product, %y[%i] : memref<2xf32>
  }
  return
}
