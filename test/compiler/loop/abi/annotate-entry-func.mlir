// RUN: ferrule-opt %s --split-input-file --annotate-entry-func | FileCheck %s

// CHECK: func private @main() attributes {ferrule.entry}
func.func private @main() {
  return
}

// -----

// CHECK-LABEL: func @one
// CHECK-NOT: ferrule.entry
// CHECK: func private @copy
func.func @one() {
  return
}
func.func @another() {
  return
}

// -----

// CHECK-NOT: ferrule.entry
// CHECK: func @forward({{.*}} attributes {ferrule.entry}
func.func private @copy(%x: memref<16xi32>, %y: memref<16xi32>) {
  memref.copy %x, %y : memref<16xi32> to memref<16xi32>
  return
}
func.func @forward(%x: memref<16xi32>, %y: memref<16xi32> {ferrule.output}) {
  call @copy(%x, %y) : (memref<16xi32>, memref<16xi32>) -> ()
  return
}
