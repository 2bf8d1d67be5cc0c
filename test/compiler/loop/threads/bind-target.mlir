// RUN: ferrule-opt %s --split-input-file --bind-target="target={c_static -mcpu=x86-64-v3}" | FileCheck %s

// CHECK: module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"}
// CHECK: func @main() attributes {loop.side = "host"}
func.func @main() {
  return
}

// -----

// CHECK: module attributes {ferrule.target = "c_static -mcpu=c7x"}
// CHECK: @shared() attributes {loop.side = "both"}
// CHECK-NOT: @shared_host
module attributes {ferrule.target = "c_static -mcpu=c7x"} {
  func.func private @shared() {
    return
  }
  func.func @main() {
    call @shared() : () -> ()
    loop.device {
      func.call @shared() : () -> ()
    }
    return
  }
}

// -----

// CHECK: func private @accumulate_host({{.*}} {loop.side = "host"}
// CHECK: func private @accumulate({{.*}} {loop.side = "device"}
// CHECK: call @accumulate_host(
// CHECK: call @accumulate(
func.func private @accumulate(%x: memref<16xi32>, %y: memref<16xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  scf.parallel (%i) = (%c0) to (%c16) step (%c1) {
    %v = memref.load %x[%i] : memref<16xi32>
    %w = memref.load %y[%i] : memref<16xi32>
    %sum = arith.addi %v, %w : i32
    memref.store %sum, %y[%i] : memref<16xi32>
  }
  return
}
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  memref.copy %x, %y : memref<16xi32> to memref<16xi32>
  call @accumulate(%x, %y) : (memref<16xi32>, memref<16xi32>) -> ()
  loop.device {
    func.call @accumulate(%x, %y) : (memref<16xi32>, memref<16xi32>) -> ()
  }
  return
}
