// DEFINE: %{flags} = %s -o /dev/null --lower-affine --mlir-print-ir-mutations-after-all
// RUN: ferrule-opt %{flags} 2>&1 | FileCheck %s
// RUN: %stock-opt %{flags} 2>&1 | FileCheck %s

// CHECK: IR Mutations After lower-affine
// CHECK-DAG: affine.for #2 is unfused into {{.*}}scf.for
// CHECK-DAG: affine.load #3 is transformed into memref.load
// CHECK-DAG: affine.store #5 is transformed into memref.store
// CHECK-DAG: region 0 of scf.for #{{[0-9]+}} is moved
func.func @f(%m: memref<8xf32>) {
  affine.for %i = 0 to 8 {
    %0 = affine.load %m[%i] : memref<8xf32>
    %1 = arith.negf %0 : f32
    affine.store %1, %m[%i] : memref<8xf32>
  }
  return
}
