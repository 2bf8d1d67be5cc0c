// RUN: ferrule-opt %s --split-input-file --remove-no-op | FileCheck %s

// CHECK-LABEL: func @main
// CHECK-NEXT: arith.constant 0
// CHECK-NEXT: arith.constant 1
// CHECK-NEXT: memref.store
// CHECK-NEXT: return
func.func @main(%a: memref<1xi32>) {
  %c0 = arith.constant 0 : index
  %k1 = arith.constant 1 : i32
  %unused = arith.addi %k1, %k1 : i32
  memref.store %k1, %a[%c0] : memref<1xi32>
  return
}

// -----

// CHECK-LABEL: func @restores_an_old_value
// CHECK: loop.assert
// CHECK-COUNT-2: memref.store
func.func @restores_an_old_value(%a: memref<i32>, %v: i32, %ok: i1) {
  loop.assert %ok, "ValueError", "not ok"
  %old = memref.load %a[] : memref<i32>
  memref.store %v, %a[] : memref<i32>
  memref.store %old, %a[] : memref<i32>
  return
}

// -----

// CHECK-LABEL: func @launches_nothing
// CHECK-NEXT: return
func.func private @idle(%a: memref<?xi32>, %begin: index, %end: index) {
  return
}
func.func @launches_nothing(%a: memref<?xi32>, %n: index) {
  loop.launch @idle[%n](%a) : (memref<?xi32>)
  return
}

// -----

// CHECK-LABEL: func private @copy(%arg0: memref<16xi32>, %arg1: memref<16xi32>)
// CHECK-NOT: memref.alloc
// CHECK: call @copy
// CHECK-NEXT: return
func.func private @copy(%from: memref<16xi32>, %unused: index, %to: memref<16xi32>) {
  memref.copy %from, %to : memref<16xi32> to memref<16xi32>
  return
}
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %k5 = arith.constant 5 : i32
  %unread = memref.alloc() : memref<i32>
  memref.store %k5, %unread[] : memref<i32>
  call @copy(%x, %c1, %y) : (memref<16xi32>, index, memref<16xi32>) -> ()
  scf.for %i = %c1 to %c0 step %c1 {
    memref.store %k5, %y[%i] : memref<16xi32>
  }
  %same = memref.load %y[%c1] : memref<16xi32>
  memref.store %same, %y[%c1] : memref<16xi32>
  return
}
