// RUN: ferrule-opt %s --outline-scopes --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// Equal scopes share one function, which stands for both sources.
// CHECK: func private @clear(%{{.+}}: memref<?xf32>
// CHECK: memref.store {{.*}} loc(fused["first", "second"])
// CHECK-NOT: func private @clear
// CHECK: func @main
// CHECK: call @clear({{.*}} loc("first")
// CHECK: call @clear({{.*}} loc("second")
// CHECK: scf.parallel
func.func @main(%a: memref<4xf32>, %b: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %zero = arith.constant 0.0 : f32
  loop.scope "clear" {
    memref.store %zero, %a[%c0] : memref<4xf32> loc("first")
  } loc("first")
  loop.scope "clear" {
    memref.store %zero, %b[%c0] : memref<8xf32> loc("second")
  } loc("second")
  scf.parallel (%i) = (%c0) to (%c8) step (%c1) {
    memref.store %zero, %b[%i] : memref<8xf32>
  }
  return
}
