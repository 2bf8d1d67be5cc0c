// DEFINE: %{flags} = %s -o /dev/null --math-uplift-to-fma --mlir-mutations-diff --mlir-mutations-per-rewrite
// RUN: ferrule-opt %{flags} 2>&1 | FileCheck %s
// RUN: %stock-opt %{flags} 2>&1 | FileCheck %s

// RUN: %stock-opt %s -o /dev/null --math-uplift-to-fma --mlir-print-op-mutations=arith.mulf 2>&1 \
// RUN:   | FileCheck %s --check-prefix=WHOLE

// The pattern gives the fma the location of the addition alone.
// WHOLE: arith.mulf #2 and arith.addf #3 are fused into math.fma #5
// CHECK: IR Mutations After math-uplift-to-fma: {{.*}}UpliftFma
// CHECK-NEXT: arith.mulf #2 (line 3) and arith.addf #3 (line 4) are fused into math.fma #5 (line 4)
// CHECK-NEXT: - %0 = arith.mulf
// CHECK-NEXT: - %1 = arith.addf
// CHECK-NEXT: + %1 = math.fma
func.func @f(%a: f32, %b: f32, %c: f32) -> f32 {
  %0 = arith.mulf %a, %b fastmath<contract> : f32
  %1 = arith.addf %0, %c fastmath<contract> : f32
  return %1 : f32
}
