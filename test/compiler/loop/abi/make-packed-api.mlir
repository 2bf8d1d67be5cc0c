// RUN: ferrule-opt %s --split-input-file --make-packed-api | FileCheck %s

// CHECK-LABEL: func @__tvm_ffi_main
// CHECK-SAME: -> i32 attributes {loop.packed}
// CHECK: loop.assert %{{.+}}, "TypeError", "main() takes 0 arguments" got %arg2
// CHECK-NEXT: call @main()
func.func @main() {
  return
}

// -----

// CHECK-LABEL: func private @main
// CHECK-NOT: __tvm_ffi_main
func.func private @main() {
  return
}

// -----

// CHECK-LABEL: func @__tvm_ffi_main
// CHECK: %[[N:.+]] = loop.abi_get extent %{{.+}}[0] {loop.name = "dim_n"}
// CHECK: "argument 0 (x: f32[n]) must have n from 1 to 8" got %[[N]]
// CHECK: %[[X:.+]] = loop.abi_buffer %{{.+}} sizes(%[[N]])
// CHECK: "argument 1 (y: f32[n * 2]) must have the extent n * 2 on axis 0"
// CHECK: %[[Y:.+]] = loop.abi_buffer
// CHECK-NEXT: call @main(%[[N]], %[[X]], %[[Y]])
func.func @main(%n: index, %x: memref<?xf32>, %y: memref<?xf32>) attributes {ferrule.signature = {
    dims = [{name = "n", min = 1, max = 8}],
    inputs = [{name = "x", dtype = "f32", shape = affine_map<()[n] -> (n)>}],
    outputs = [{name = "y", dtype = "f32", shape = affine_map<()[n] -> (n * 2)>}]}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %v = memref.load %x[%i] : memref<?xf32>
    %again = arith.addi %i, %n : index
    memref.store %v, %y[%i] : memref<?xf32>
    memref.store %v, %y[%again] : memref<?xf32>
  }
  return
}
