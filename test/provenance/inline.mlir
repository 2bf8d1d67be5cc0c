// DEFINE: %{flags} = %s -o /dev/null --inline --mlir-print-ir-mutations-after-all
// RUN: ferrule-opt %{flags} 2>&1 | FileCheck %s
// RUN: %stock-opt %{flags} 2>&1 | FileCheck %s

// CHECK: IR Mutations After inline
// CHECK: func.call #6 is unfused into arith.addi #{{[0-9]+}} and arith.muli #{{[0-9]+$}}
func.func @callee(%a: i32) -> i32 {
  %0 = arith.addi %a, %a : i32
  %1 = arith.muli %0, %a : i32
  return %1 : i32
}
func.func @caller(%a: i32) -> i32 {
  %0 = call @callee(%a) : (i32) -> i32
  return %0 : i32
}
