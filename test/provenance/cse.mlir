// DEFINE: %{flags} = %s -o /dev/null --cse --mlir-print-ir-mutations-after-all
// RUN: ferrule-opt %{flags} 2>&1 | FileCheck %s
// RUN: %stock-opt %{flags} 2>&1 | FileCheck %s

// The duplicate addition is read only by the duplicate product, so no survivor ever read it.
// CHECK: IR Mutations After cse
// CHECK-NEXT: arith.subi #6 is erased
// CHECK-NEXT: arith.addi #2 and arith.addi #3 are fused into arith.addi #2
// CHECK-NEXT: arith.muli #4 and arith.muli #5 are fused into arith.muli #4
// CHECK-NOT: #
func.func @f(%a: i32, %b: i32) -> (i32, i32) {
  %0 = arith.addi %a, %b : i32
  %1 = arith.addi %a, %b : i32
  %2 = arith.muli %0, %b : i32
  %3 = arith.muli %1, %b : i32
  %dead = arith.subi %a, %b : i32
  return %2, %3 : i32, i32
}
