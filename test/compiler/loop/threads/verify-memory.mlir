// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --verify-memory | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: scf.parallel
// CHECK-NEXT: memref.store
module attributes {ferrule.target = "c_static -mcpu=generic"} {
  func.func @main(%a: memref<4xf32, "device">) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %one = arith.constant 1.0 : f32
    scf.parallel (%worker) = (%c0) to (%c4) step (%c1) {
      memref.store %one, %a[%worker] : memref<4xf32, "device">
    }
    return
  }
}

// -----

// CHECK-LABEL: func @no_target
func.func @no_target(%a: memref<f32, "device">, %v: f32) {
  memref.store %v, %a[] : memref<f32, "device">
  return
}

// -----

module attributes {ferrule.target = "c_static -mcpu=generic"} {
  func.func private @read(%a: memref<4xf32>, %i: index) -> f32 {
    // expected-error @below {{runs on the host, and uses memory that only the device can reach}}
    %v = memref.load %a[%i] : memref<4xf32>
    return %v : f32
  }
  func.func @through_a_view_and_a_call() -> f32 {
    %c0 = arith.constant 0 : index
    // expected-note @below {{the buffer is declared here}}
    %fast = loop.fast_memory : memref<64xi8>
    %a = memref.view %fast[%c0][] : memref<64xi8> to memref<4xf32>
    %v = call @read(%a, %c0) : (memref<4xf32>, index) -> f32
    return %v : f32
  }
}

// -----

// CHECK-LABEL: func @main
module attributes {ferrule.target = "c_static -mcpu=generic"} {
  func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c16 = arith.constant 16 : index
    %t = memref.alloc() : memref<16xi32, "device">
    scf.parallel (%i) = (%c0) to (%c16) step (%c1) {
      %v = memref.load %x[%i] : memref<16xi32>
      memref.store %v, %t[%i] : memref<16xi32, "device">
    }
    scf.parallel (%i) = (%c0) to (%c16) step (%c1) {
      %mirrored = affine.apply affine_map<()[i] -> (15 - i)>()[%i]
      %v = memref.load %t[%mirrored] : memref<16xi32, "device">
      memref.store %v, %y[%i] : memref<16xi32>
    }
    return
  }
}
