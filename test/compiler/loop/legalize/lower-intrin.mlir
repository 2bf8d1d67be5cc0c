// RUN: ferrule-opt %s --split-input-file --lower-intrin | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: arith.shrsi %arg1, %c3_i32
func.func @main(%a: memref<1xi32>, %x: i32) {
  %c0 = arith.constant 0 : index
  %k8 = arith.constant 8 : i32
  %q = arith.floordivsi %x, %k8 : i32
  memref.store %q, %a[%c0] : memref<1xi32>
  return
}

// -----

// CHECK-LABEL: func @may_be_negative_or_no_power_or_no_vectors
// CHECK: arith.divsi
// CHECK: arith.floordivsi
// CHECK: math.isnan
func.func @may_be_negative_or_no_power_or_no_vectors(%x: i32, %f: f32) -> (i32, i32, i1) {
  %k6 = arith.constant 6 : i32
  %k8 = arith.constant 8 : i32
  %a = arith.divsi %x, %k8 : i32
  %b = arith.floordivsi %x, %k6 : i32
  %c = math.isnan %f : f32
  return %a, %b, %c : i32, i32, i1
}

// -----

// CHECK-LABEL: func @divided_argument
// CHECK: %[[FIFTH:.*]] = arith.constant 2.000000e-01 : f32
// CHECK: %[[ARGUMENT:.*]] = arith.mulf %arg0, %[[FIFTH]]
// CHECK: math.erf %[[ARGUMENT]]
// CHECK-COUNT-3: arith.divf
func.func @divided_argument(%x: f32, %y: f32) -> (f32, f32, f32, f32, f32) {
  %five = arith.constant 5.0 : f32
  %huge = arith.constant 3.0e38 : f32
  %a = arith.divf %x, %five : f32
  %lowered = math.erf %a : f32
  %also_a_result = arith.divf %y, %five : f32
  %b = math.tanh %also_a_result : f32
  %no_reciprocal = arith.divf %x, %huge : f32
  %c = math.tanh %no_reciprocal : f32
  %no_constant = arith.divf %x, %y : f32
  %d = math.erf %no_constant : f32
  return %lowered, %also_a_result, %b, %c, %d : f32, f32, f32, f32, f32
}

// -----

module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  // CHECK-LABEL: func @main
  // CHECK-NOT: {{div|rem|powf|numf|isfinite}}
  func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c16 = arith.constant 16 : index
    %k8 = arith.constant 8 : i32
    %two = arith.constant 2.0 : f32
    scf.for %i = %c0 to %c16 step %c1 {
      %v = memref.load %x[%i] : memref<16xi32>
      %a = arith.floordivsi %v, %k8 : i32
      %b = arith.remui %v, %k8 : i32
      %c = arith.divui %v, %k8 : i32
      %f = arith.sitofp %a : i32 to f32
      %g = arith.sitofp %b : i32 to f32
      %maybe_nan = math.sqrt %f : f32
      %square = math.powf %g, %two : f32
      %most = arith.maxnumf %square, %maybe_nan : f32
      %least = arith.minnumf %maybe_nan, %most : f32
      %finite = math.isfinite %maybe_nan : f32
      %bits = arith.bitcast %least : f32 to i32
      %other = arith.xori %bits, %c : i32
      %r = arith.select %finite, %bits, %other : i32
      memref.store %r, %y[%i] : memref<16xi32>
    }
    return
  }
}
