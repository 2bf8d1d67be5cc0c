// DEFINE: %{flags} = %s -o /dev/null --canonicalize --split-input-file --mlir-print-ir-mutations-after-all
// RUN: ferrule-opt %{flags} 2>&1 | FileCheck %s
// RUN: %stock-opt %{flags} 2>&1 | FileCheck %s

// CHECK: IR Mutations After canonicalize
// CHECK-NEXT: arith.constant #2, arith.constant #3 and arith.addi #4 are fused into arith.constant #6
func.func @fold() -> i32 {
  %0 = arith.constant 2 : i32
  %1 = arith.constant 3 : i32
  %2 = arith.addi %0, %1 : i32
  return %2 : i32
}

// -----

// An identity is erased, not fused with the producer that takes its place.
// CHECK: IR Mutations After canonicalize
// CHECK-NEXT: arith.constant #2 is erased
// CHECK-NEXT: arith.addi #4 is erased
// CHECK-NEXT: func.return #5 is modified: operands
func.func @identity(%a: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %0 = arith.muli %a, %a : i32
  %1 = arith.addi %0, %zero : i32
  return %1 : i32
}

// -----

// CHECK: IR Mutations After canonicalize
// CHECK: cf.br #3 is erased
// CHECK: arith.addi #4 is moved
// CHECK: block 0 of region 0 of func.func #1 is fused
func.func @merge(%a: i32) -> i32 {
  %0 = arith.muli %a, %a : i32
  cf.br ^next
^next:
  %1 = arith.addi %0, %a : i32
  return %1 : i32
}
