// RUN: ferrule-opt %s --split-input-file --hoist-if | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: arith.cmpi
// CHECK-NEXT: scf.if
// CHECK-NEXT: scf.for
// CHECK-NEXT: memref.store
// CHECK-NOT: else
func.func @main(%a: memref<4xi32>, %n: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %k0 = arith.constant 0 : i32
  %k1 = arith.constant 1 : i32
  scf.for %i = %c0 to %c4 step %c1 {
    %positive = arith.cmpi sgt, %n, %k0 : i32
    scf.if %positive {
      memref.store %k1, %a[%i] : memref<4xi32>
    }
  }
  return
}

// -----

// CHECK-LABEL: func @conditions_that_change
// CHECK-NOT: scf.if
// CHECK: scf.for
// CHECK-COUNT-2: scf.if
func.func @conditions_that_change(%flag: memref<i1>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %false = arith.constant false
  scf.for %i = %c0 to %n step %c1 {
    %set = memref.load %flag[] : memref<i1>
    scf.if %set {
      memref.store %false, %flag[] : memref<i1>
    }
    %later = arith.cmpi sgt, %i, %c1 : index
    scf.if %later {
      memref.store %later, %flag[] : memref<i1>
    }
  }
  return
}

// -----

// CHECK-LABEL: func @main
// CHECK: scf.for
// CHECK: scf.if
// CHECK-NEXT: scf.for
// CHECK: else
// CHECK-NEXT: scf.for
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %k0 = arith.constant 0 : i32
  scf.for %i = %c0 to %c16 step %c1 {
    %v = memref.load %x[%i] : memref<16xi32>
    %r = scf.for %j = %c0 to %i step %c1 iter_args(%sum = %v) -> i32 {
      %w = memref.load %x[%j] : memref<16xi32>
      %negative = arith.cmpi slt, %v, %k0 : i32
      %next = scf.if %negative -> i32 {
        %less = arith.subi %sum, %w : i32
        scf.yield %less : i32
      } else {
        %more = arith.addi %sum, %w : i32
        scf.yield %more : i32
      }
      scf.yield %next : i32
    }
    memref.store %r, %y[%i] : memref<16xi32>
  }
  return
}
