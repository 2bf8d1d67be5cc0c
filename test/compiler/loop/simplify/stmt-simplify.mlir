// RUN: ferrule-opt %s --split-input-file --stmt-simplify --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: scf.for
// CHECK-NEXT: %[[ZERO:.+]] = arith.constant 0 : i32
// CHECK-NEXT: memref.store %[[ZERO]]
func.func @main(%a: memref<4xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %k4 = arith.constant 4 : i32
  scf.for %i = %c0 to %c4 step %c1 {
    %n = arith.index_cast %i : index to i32
    %q = arith.floordivsi %n, %k4 : i32
    memref.store %q, %a[%i] : memref<4xi32>
  }
  return
}

// -----

// One iteration too many, a divisor that may be zero, and floats.
// CHECK-LABEL: func @undecided
// CHECK: arith.floordivsi
// CHECK: arith.divsi
// CHECK: arith.mulf
func.func @undecided(%a: memref<5xindex>, %n: i32, %f: f32) -> (i32, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  scf.for %i = %c0 to %c5 step %c1 {
    %q = arith.floordivsi %i, %c4 : index
    memref.store %q, %a[%i] : memref<5xindex>
  }
  %one = arith.divsi %n, %n : i32
  %zero = arith.constant 0.0 : f32
  %product = arith.mulf %f, %zero : f32
  return %one, %product : i32, f32
}

// A value that the loop carries does not have its counter's range.
// CHECK-LABEL: func @carried
// CHECK: arith.floordivsi
func.func @carried(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%rest = %n) -> index {
    %q = arith.floordivsi %rest, %c4 : index
    scf.yield %q : index
  }
  return %r : index
}

// -----

// CHECK-LABEL: func @main
// CHECK-NOT: {{mod|affine.min|scf.if|remsi}}
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %k7 = arith.constant 7 : i32
  %k8 = arith.constant 8 : i32
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %wrapped = affine.apply affine_map<()[i] -> ((i + 32) mod 16)>()[%i]
    %at = affine.min affine_map<()[i] -> (i, 20)>()[%wrapped]
    %inside = arith.cmpi slt, %at, %c16 : index
    %r = scf.if %inside -> i32 {
      %w = memref.load %x[%at] : memref<16xi32>
      %low = arith.andi %w, %k7 : i32
      %same = arith.remsi %low, %k8 : i32
      %sum = arith.addi %same, %v : i32
      scf.yield %sum : i32
    } else {
      scf.yield %k8 : i32
    }
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
