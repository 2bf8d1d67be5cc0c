// RUN: ferrule-opt %s --split-input-file --fp8-compute-legalize=promote-dtype=float16 | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: %[[A:.+]] = memref.alloca() : memref<1xf16>
// CHECK: %[[ONE:.+]] = arith.constant 1.0{{.*}} : f16
// CHECK: memref.store %[[ONE]], %[[A]]
// CHECK: %[[X:.+]] = memref.load %[[A]]
// CHECK: %[[SUM:.+]] = arith.addf %[[X]], %{{.+}} : f16
// CHECK: arith.truncf %[[SUM]] : f16 to f8E5M2
func.func @main() -> f8E5M2 {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f8E5M2
  %two = arith.constant 2.0 : f8E5M2
  %a = memref.alloca() : memref<1xf8E5M2>
  memref.store %one, %a[%c0] : memref<1xf8E5M2>
  %x = memref.load %a[%c0] : memref<1xf8E5M2>
  %sum = arith.addf %x, %two : f8E5M2
  return %sum : f8E5M2
}

// -----

// CHECK-LABEL: func @leaves_other_types_and_buffers_between_layers
// CHECK: memref.alloc() : memref<f8E5M2>
// CHECK-NOT: arith.extf
// CHECK: arith.addf %arg2, %arg2 : bf16
func.func @leaves_other_types_and_buffers_between_layers(%x: f8E5M2, %y: memref<f8E5M2>, %z: bf16) -> bf16 {
  %between = memref.alloc() : memref<f8E5M2>
  loop.scope "first" attributes {layer = {}} {
    memref.store %x, %between[] : memref<f8E5M2>
  }
  loop.scope "second" attributes {layer = {}} {
    %v = memref.load %between[] : memref<f8E5M2>
    memref.store %v, %y[] : memref<f8E5M2>
  }
  %sum = arith.addf %z, %z : bf16
  return %sum : bf16
}

// -----

// CHECK-LABEL: func @main
// CHECK: arith.mulf {{.*}} : f16
// CHECK: arith.cmpf {{.*}} : f16
func.func @main(%x: memref<64xf32>, %y: memref<64xf32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1.0 : f8E5M2
  %last = memref.alloca() : memref<f8E5M2>
  memref.store %one, %last[] : memref<f8E5M2>
  scf.for %i = %c0 to %c64 step %c1 {
    %wide = memref.load %x[%i] : memref<64xf32>
    %a = arith.truncf %wide : f32 to f8E5M2
    %b = memref.load %last[] : memref<f8E5M2>
    %product = arith.mulf %a, %b : f8E5M2
    %sum = arith.addf %product, %a : f8E5M2
    %less = arith.cmpf olt, %sum, %one : f8E5M2
    %kept = arith.select %less, %sum, %a : f8E5M2
    memref.store %kept, %last[] : memref<f8E5M2>
    %result = arith.extf %sum : f8E5M2 to f32
    memref.store %result, %y[%i] : memref<64xf32>
  }
  return
}
