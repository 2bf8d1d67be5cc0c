// DEFINE: %{flags} = %s -o /dev/null --arith-expand --cse --mlir-print-ir-mutations-after=arith-expand
// RUN: ferrule-opt %{flags} 2>&1 | FileCheck %s
// RUN: %stock-opt %{flags} 2>&1 | FileCheck %s

// CHECK: IR Mutations After arith-expand
// CHECK-NEXT: arith.maxsi #2 is unfused into arith.cmpi #5 and arith.select #6
// CHECK-NEXT: arith.maxsi #3 is unfused into arith.cmpi #7 and arith.select #8
// CHECK-NOT: cse
func.func @f(%a: i32, %b: i32) -> (i32, i32) {
  %0 = arith.maxsi %a, %b : i32 loc(unknown)
  %1 = arith.maxsi %a, %b : i32 loc(unknown)
  return %0, %1 : i32, i32
}
