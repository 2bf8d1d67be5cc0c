// RUN: ferrule-opt %s --split-input-file --convert-ssa | FileCheck %s

// CHECK-LABEL: func @main
// CHECK-NOT: memref
// CHECK: return %c16_i32, %c32_i32
func.func @main() -> (i32, i32) {
  %k16 = arith.constant 16 : i32
  %k32 = arith.constant 32 : i32
  %v = memref.alloca() : memref<i32>
  memref.store %k16, %v[] : memref<i32>
  %first = memref.load %v[] : memref<i32>
  memref.store %k32, %v[] : memref<i32>
  %second = memref.load %v[] : memref<i32>
  return %first, %second : i32, i32
}

// -----

// CHECK-LABEL: func @assigned_in_a_branch
// CHECK: memref.alloca
// CHECK: memref.load
func.func @assigned_in_a_branch(%a: i32, %b: i32, %c: i1) -> i32 {
  %v = memref.alloca() : memref<i32>
  memref.store %a, %v[] : memref<i32>
  scf.if %c {
    memref.store %b, %v[] : memref<i32>
  }
  %r = memref.load %v[] : memref<i32>
  return %r : i32
}

// -----

// CHECK-LABEL: func @main
// CHECK-NOT: memref.alloca
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %outer = memref.alloca() : memref<i32>
  %first = memref.load %x[%c0] : memref<16xi32>
  memref.store %first, %outer[] : memref<i32>
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %t = memref.alloca() : memref<i32>
    memref.store %v, %t[] : memref<i32>
    %a = memref.load %t[] : memref<i32>
    %s = memref.load %outer[] : memref<i32>
    %b = arith.muli %a, %s : i32
    memref.store %b, %t[] : memref<i32>
    %c = memref.load %t[] : memref<i32>
    %r = arith.subi %c, %a : i32
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
