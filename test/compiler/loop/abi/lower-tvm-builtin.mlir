// RUN: ferrule-opt %s --split-input-file --lower-tvm-builtin | FileCheck %s

// CHECK-LABEL: func @main
// CHECK: %[[VALUES:.+]] = loop.abi_alloca 2
// CHECK: loop.abi_set type_index %[[VALUES]][0] = %c1_i32
// CHECK: loop.abi_set padding %[[VALUES]][0] = %c0_i32
// CHECK: loop.abi_set integer %[[VALUES]][0] = %c1_i64
// CHECK: loop.abi_set type_index %[[VALUES]][1] = %c0_i32
// CHECK: loop.abi_set padding %[[VALUES]][1] = %c0_i32
// CHECK: loop.abi_set integer %[[VALUES]][1] = %c0_i64
// CHECK: loop.call_packed_lowered "callback"(%[[VALUES]], 1)
func.func @main() {
  %one = arith.constant 1 : i64
  loop.call_packed "callback" ins(%one : i64)
  return
}

// -----

// CHECK-LABEL: func @plain_call
// CHECK-NEXT: call @plain_call
func.func @plain_call() {
  call @plain_call() : () -> ()
  return
}

// -----

// CHECK-LABEL: func @main
// CHECK: loop.abi_tensor
// CHECK: loop.call_packed_lowered "ferrule.test.scale"({{.*}}, 4)
// CHECK: loop.assert {{.*}} must return a number
!column = memref<4xf32, strided<[4], offset: 1>>
func.func @main(%x: memref<4x4xf32>, %y: memref<5xf32> {ferrule.output}) {
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %factor = arith.constant 2.5 : f32
  %column = memref.subview %x[0, 1] [4, 1] [1, 1] : memref<4x4xf32> to !column
  %total = loop.call_packed "ferrule.test.scale" ins(%column, %factor, %c3 : !column, f32, index)
      outs(%y : memref<5xf32>) -> f64
  %last = arith.truncf %total : f64 to f32
  memref.store %last, %y[%c4] : memref<5xf32>
  return
}
