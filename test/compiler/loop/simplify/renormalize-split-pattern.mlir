// RUN: ferrule-opt %s --split-input-file --renormalize-split-pattern --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: ((s0 floordiv 32) mod 4)
func.func @main(%a: memref<index>, %i: index) {
  %part = affine.apply affine_map<()[i] -> ((i mod 128) floordiv 32)>()[%i]
  memref.store %part, %a[] : memref<index>
  return
}

// -----

// CHECK-LABEL: func @uneven_or_rounded_differently
// CHECK: ((s0 mod 100) floordiv 32)
// CHECK: arith.remsi
// CHECK-NEXT: arith.floordivsi
func.func @uneven_or_rounded_differently(%i: index, %n: i32) -> (index, i32) {
  %k32 = arith.constant 32 : i32
  %k128 = arith.constant 128 : i32
  %a = affine.apply affine_map<()[i] -> ((i mod 100) floordiv 32)>()[%i]
  %r = arith.remsi %n, %k128 : i32
  %b = arith.floordivsi %r, %k32 : i32
  return %a, %b : index, i32
}

// -----

// CHECK-LABEL: func @main
// CHECK: mod 6
// CHECK: arith.divsi
// CHECK: arith.remsi
// CHECK: arith.divui
// CHECK: arith.remui
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %k3 = arith.constant 3 : i32
  %k24 = arith.constant 24 : i32
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %at = affine.apply affine_map<()[i] -> (((i * 3 - 20) mod 12) floordiv 2)>()[%i]
    %w = memref.load %x[%at] : memref<16xi32>
    %a = arith.remsi %v, %k24 : i32
    %b = arith.divsi %a, %k3 : i32
    %c = arith.remui %w, %k24 : i32
    %d = arith.divui %c, %k3 : i32
    %r = arith.addi %b, %d : i32
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
