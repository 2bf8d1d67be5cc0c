// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --storage-rewrite --verify-storage | FileCheck %s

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
