// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --storage-rewrite --verify-storage | FileCheck %s

// CHECK: func @main(%arg0: memref<2xf32>, %[[ARENA:.+]]: memref<64xi8> {loop.arena})
// CHECK-COUNT-2: memref.view %[[ARENA]][%c0
func.func @main(%output: memref<2xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %a = memref.alloc() : memref<4xf32>
  scf.for %i = %c0 to %c4 step %c1 {
    %n = arith.index_cast %i : index to i32
    %v = arith.sitofp %n : i32 to f32
    memref.store %v, %a[%i] : memref<4xf32>
  }
  %first = memref.load %a[%c3] : memref<4xf32>
  memref.store %first, %output[%c0] : memref<2xf32>
  %b = memref.alloc() : memref<4xf32>
  scf.for %i = %c0 to %c4 step %c1 {
    %next = arith.addi %i, %c1 : index
    %n = arith.index_cast %next : index to i32
    %v = arith.sitofp %n : i32 to f32
    memref.store %v, %b[%i] : memref<4xf32>
  }
  %second = memref.load %b[%c3] : memref<4xf32>
  memref.store %second, %output[%c1] : memref<2xf32>
  return
}

// -----

// Sized for n = 32. The third buffer takes the place of the first.
// CHECK: func @main(%arg0: index, %[[ARENA:.+]]: memref<256xi8> {loop.arena})
// CHECK: memref.view %[[ARENA]][%c0{{.*}}][%arg0]
// CHECK: memref.view %[[ARENA]][%c128{{.*}}][%arg0]
// CHECK: memref.view %[[ARENA]][%c0{{.*}}][%arg0]
func.func @main(%n: index) attributes {ferrule.signature = {dims = [{name = "n", min = 1, max = 32}]}} {
  %a = memref.alloc(%n) : memref<?xf32>
  %b = memref.alloc(%n) : memref<?xf32>
  %c = memref.alloc(%n) : memref<?xf32>
  memref.copy %a, %b : memref<?xf32> to memref<?xf32>
  memref.copy %b, %c : memref<?xf32> to memref<?xf32>
  return
}

// -----

func.func @main(%n: index) {
  // expected-error @below {{the size of this result has no bound}}
  %a = memref.alloc(%n) : memref<?xf32>
  return
}

// -----

func.func @main(%n: index) {
  scf.parallel (%i) = (%n) to (%n) step (%n) {
    // expected-error @below {{workers would share this buffer's place in the arena}}
    %a = memref.alloc() : memref<4xf32>
  }
  return
}

// -----

// Buffers that are live together share nothing.
// CHECK: func @main({{.*}} memref<128xi8> {loop.arena})
func.func @main(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  %a = memref.alloc() : memref<16xi32>
  %b = memref.alloc() : memref<16xi32>
  %c = memref.alloc() : memref<16xi32>
  memref.copy %x, %a : memref<16xi32> to memref<16xi32>
  memref.copy %a, %b : memref<16xi32> to memref<16xi32>
  memref.copy %b, %c : memref<16xi32> to memref<16xi32>
  memref.copy %c, %y : memref<16xi32> to memref<16xi32>
  return
}
