// DEFINE: %{flags} = %s -o /dev/null --linalg-fuse-elementwise-ops --mlir-print-ir-mutations-after-all
// RUN: ferrule-opt %{flags} 2>&1 | FileCheck %s
// RUN: %stock-opt %{flags} 2>&1 | FileCheck %s

// CHECK: IR Mutations After linalg-fuse-elementwise-ops
// CHECK-DAG: linalg.generic #3 and linalg.generic #6 are fused into linalg.generic
// CHECK-DAG: math.exp #4 is transformed into math.exp
// CHECK-DAG: arith.negf #7 is transformed into arith.negf
#map = affine_map<(i) -> (i)>
#parallel = {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
  %empty = tensor.empty() : tensor<8xf32>
  %0 = linalg.generic #parallel ins(%x : tensor<8xf32>) outs(%empty : tensor<8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %exp = math.exp %in : f32
    linalg.yield %exp : f32
  } -> tensor<8xf32>
  %1 = linalg.generic #parallel ins(%0 : tensor<8xf32>) outs(%empty : tensor<8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %negated = arith.negf %in : f32
    linalg.yield %negated : f32
  } -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
