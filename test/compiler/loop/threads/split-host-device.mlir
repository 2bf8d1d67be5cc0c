// RUN: ferrule-opt %s --split-input-file --split-host-device | FileCheck %s

// CHECK-LABEL: func private @main_kernel
// CHECK-SAME: loop.side = "device"
// CHECK-NEXT: memref.store
// CHECK-LABEL: func @main
// CHECK: loop.launch @main_kernel[%c1
func.func @main(%a: memref<?xi32>, %i: index, %n: i32) {
  loop.device {
    memref.store %n, %a[%i] : memref<?xi32>
  }
  return
}

// -----

// A DSP has no host code to launch from.
// CHECK-LABEL: func @on_the_dsp
// CHECK-SAME: loop.side = "device"
// CHECK-NEXT: memref.store
module attributes {ferrule.target = "c_static -mcpu=c7x"} {
  func.func @on_the_dsp(%a: memref<i32>, %n: i32) {
    loop.device {
      memref.store %n, %a[] : memref<i32>
    }
    return
  }
}

// -----

// Only the outer loop is launched.
// CHECK-LABEL: func private @main_kernel
// CHECK-COUNT-2: scf.for
// CHECK-LABEL: func @main
// CHECK: loop.launch @main_kernel[%c4
// CHECK-NOT: loop.launch
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  scf.parallel (%row) = (%c0) to (%c16) step (%c4) {
    scf.parallel (%column) = (%c0) to (%c4) step (%c1) {
      %from = affine.apply affine_map<()[r, c] -> (r + c)>()[%row, %column]
      %to = affine.apply affine_map<()[r, c] -> (r floordiv 4 + c * 4)>()[%row, %column]
      %v = memref.load %x[%from] : memref<16xi32>
      memref.store %v, %y[%to] : memref<16xi32>
    }
  }
  return
}
