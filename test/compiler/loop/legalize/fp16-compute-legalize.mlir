// RUN: ferrule-opt %s --split-input-file --fp16-compute-legalize | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: %[[A:.+]] = memref.alloca() : memref<1xf32>
// CHECK: %[[ONE:.+]] = arith.constant 1.0{{.*}} : f32
// CHECK: memref.store %[[ONE]], %[[A]]
// CHECK: %[[X:.+]] = memref.load %[[A]]
// CHECK: %[[SUM:.+]] = arith.addf %[[X]], %{{.+}} : f32
// CHECK: arith.truncf %[[SUM]] : f32 to f16
func.func @main() -> f16 {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f16
  %two = arith.constant 2.0 : f16
  %a = memref.alloca() : memref<1xf16>
  memref.store %one, %a[%c0] : memref<1xf16>
  %x = memref.load %a[%c0] : memref<1xf16>
  %sum = arith.addf %x, %two : f16
  return %sum : f16
}

// -----

// CHECK-LABEL: func @leaves_other_types_and_buffers_between_layers
// CHECK: memref.alloc() : memref<f16>
// CHECK-NOT: arith.extf
// CHECK: arith.addf %arg2, %arg2 : bf16
func.func @leaves_other_types_and_buffers_between_layers(%x: f16, %y: memref<f16>, %z: bf16) -> bf16 {
  %between = memref.alloc() : memref<f16>
  loop.scope "first" attributes {layer = {}} {
    memref.store %x, %between[] : memref<f16>
  }
  loop.scope "second" attributes {layer = {}} {
    %v = memref.load %between[] : memref<f16>
    memref.store %v, %y[] : memref<f16>
  }
  %sum = arith.addf %z, %z : bf16
  return %sum : bf16
}

// -----

// CHECK-LABEL: func @main
// CHECK: arith.mulf {{.*}} : f32
// CHECK: arith.cmpf {{.*}} : f32
func.func @main(%x: memref<64xf32>, %y: memref<64xf32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1.0 : f16
  %last = memref.alloca() : memref<f16>
  memref.store %one, %last[] : memref<f16>
  scf.for %i = %c0 to %c64 step %c1 {
    %wide = memref.load %x[%i] : memref<64xf32>
    %a = arith.truncf %wide : f32 to f16
    %b = memref.load %last[] : memref<f16>
    %product = arith.mulf %a, %b : f16
    %sum = arith.addf %product, %a : f16
    %less = arith.cmpf olt, %sum, %one : f16
    %kept = arith.select %less, %sum, %a : f16
    memref.store %kept, %last[] : memref<f16>
    %result = arith.extf %sum : f16 to f32
    memref.store %result, %y[%i] : memref<64xf32>
  }
  return
}
