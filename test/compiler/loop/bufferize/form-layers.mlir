// RUN: ferrule-opt %s --form-layers | FileCheck %s

// A fill joins the layer that it serves; an operation of another source does not.
// CHECK: loop.scope "dense" attributes {layer = {dtype = "f32", kernel = "matmul", macs = 64 : i64}}
// CHECK-NEXT: linalg.fill
// CHECK-NEXT: nn.matmul
// CHECK-NEXT: }
// CHECK-NEXT: loop.scope "keep" attributes {layer = {dtype = "f32", kernel = "copy", macs = 0 : i64}}
!matrix = memref<4x4xf32>
func.func @main(%v: f32, %a: !matrix, %b: !matrix, %c: !matrix) {
  linalg.fill ins(%v : f32) outs(%a : !matrix) loc("dense")
  nn.matmul ins(%a, %a : !matrix, !matrix) outs(%b : !matrix) loc(fused["dense", "relu"])
  memref.copy %b, %c : !matrix to !matrix loc("keep")
  return
}
