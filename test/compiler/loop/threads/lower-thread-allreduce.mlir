// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --lower-thread-allreduce | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: scf.parallel
// CHECK-NEXT: %[[V:.+]] = memref.load
// CHECK-NEXT: memref.store %[[V]]
func.func @main(%in: memref<1xf32>, %r: memref<1xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  scf.parallel (%worker) = (%c0) to (%c1) step (%c1) {
    %v = memref.load %in[%worker] : memref<1xf32>
    %sum = loop.all_reduce %v from %zero : f32 {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      nn.yield %c : f32
    }
    memref.store %sum, %r[%c0] : memref<1xf32>
  }
  return
}

// -----

// CHECK-LABEL: func @no_reduction
// CHECK-NOT: memref.alloc
// CHECK: scf.parallel
// CHECK-NOT: scf.parallel
func.func @no_reduction(%a: memref<4xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  scf.parallel (%i) = (%c0) to (%c4) step (%c1) {
    memref.store %i, %a[%i] : memref<4xindex>
  }
  return
}

// -----

func.func @private_buffer(%v: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  scf.parallel (%i) = (%c0) to (%c4) step (%c1) {
    // expected-error @below {{only a scalar can be kept}}
    %mine = memref.alloca() : memref<f32>
    %sum = loop.all_reduce %v from %v : f32 {
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      nn.yield %c : f32
    }
    memref.store %sum, %mine[] : memref<f32>
  }
  return
}

// -----

// y = max(x) - x + sum(max(x) - x), and then y[0] = the product of x's odd elements.
// CHECK-LABEL: func @main
// CHECK: scf.parallel
// CHECK: scf.for
// CHECK: arith.maxsi
// CHECK: scf.parallel
// CHECK: scf.for
// CHECK: arith.addi
// CHECK-COUNT-2: scf.parallel
// CHECK: scf.for
// CHECK: arith.muli
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %k0 = arith.constant 0 : i32
  %k1 = arith.constant 1 : i32
  %least = arith.constant -2147483648 : i32
  scf.parallel (%row, %column) = (%c0, %c0) to (%c16, %c4) step (%c4, %c1) {
    %i = arith.addi %row, %column : index
    %v = memref.load %x[%i] : memref<16xi32>
    %most = loop.all_reduce %v from %least : i32 {
    ^bb0(%a: i32, %b: i32):
      %c = arith.maxsi %a, %b : i32
      nn.yield %c : i32
    }
    %gap = arith.subi %most, %v : i32
    %sum = loop.all_reduce %gap from %k0 : i32 {
    ^bb0(%a: i32, %b: i32):
      %c = arith.addi %a, %b : i32
      nn.yield %c : i32
    }
    %r = arith.addi %gap, %sum : i32
    memref.store %r, %y[%i] : memref<16xi32>
  }
  %product = scf.parallel (%i) = (%c1) to (%c16) step (%c2) init (%k1) -> i32 {
    %v = memref.load %x[%i] : memref<16xi32>
    scf.reduce(%v : i32) {
    ^bb0(%a: i32, %b: i32):
      %c = arith.muli %a, %b : i32
      scf.reduce.return %c : i32
    }
  }
  memref.store %product, %y[%c0] : memref<16xi32>
  return
}
