// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --verify-storage

!buffer = memref<32xf32>
func.func @main(%v: f32, %arena: memref<256xi8>, %y: !buffer) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  // expected-error @below {{buffer is overwritten while it is live}}
  %a = memref.view %arena[%c0][] : memref<256xi8> to !buffer
  // expected-note @below {{by this one}}
  %b = memref.view %arena[%c64][] : memref<256xi8> to !buffer
  linalg.fill ins(%v : f32) outs(%a : !buffer)
  linalg.fill ins(%v : f32) outs(%b : !buffer)
  memref.copy %a, %y : !buffer to !buffer
  return
}

// -----

// The size is largest in the middle of the dimension's range.
func.func @main(%n: index, %arena: memref<64xi8>)
    attributes {ferrule.signature = {dims = [{name = "n", min = 1, max = 21}]}} {
  %c0 = arith.constant 0 : index
  %size = affine.apply affine_map<()[n] -> (n mod 20)>()[%n]
  // expected-error @below {{buffer ends at byte 76 of an arena of 64}}
  %a = memref.view %arena[%c0][%size] : memref<64xi8> to memref<?xf32>
  return
}

// -----

func.func @main(%arena: memref<64xi8>) {
  %c4 = arith.constant 4 : index
  // expected-error @below {{buffer has no constant, aligned offset}}
  %a = memref.view %arena[%c4][] : memref<64xi8> to memref<2xf32>
  return
}

// -----

func.func @main() {
  // expected-error @below {{buffer has no place in the arena}}
  %a = memref.alloc() : memref<2xf32>
  return
}

// -----

// A layer that works in place keeps its lead.
!buffer = memref<64xf32>
func.func @main(%v: f32, %arena: memref<512xi8>) {
  %c0 = arith.constant 0 : index
  %above = arith.constant 128 : index
  %a = memref.view %arena[%above][] {loop.overwritten = 7} : memref<512xi8> to !buffer
  %b = memref.view %arena[%c0][] {loop.overwrites = array<i64: 7, 128>} : memref<512xi8> to !buffer
  linalg.fill ins(%v : f32) outs(%a : !buffer)
  loop.scope "in_place" attributes {loop.in_place} {
    memref.copy %a, %b : !buffer to !buffer
  }
  return
}

// -----

// Here it would catch up with what it has yet to read.
!buffer = memref<64xf32>
func.func @main(%v: f32, %arena: memref<512xi8>) {
  %c0 = arith.constant 0 : index
  %above = arith.constant 64 : index
  // expected-error @below {{buffer is overwritten while it is live}}
  %a = memref.view %arena[%above][] {loop.overwritten = 7} : memref<512xi8> to !buffer
  // expected-note @below {{by this one}}
  %b = memref.view %arena[%c0][] {loop.overwrites = array<i64: 7, 128>} : memref<512xi8> to !buffer
  linalg.fill ins(%v : f32) outs(%a : !buffer)
  loop.scope "in_place" attributes {loop.in_place} {
    memref.copy %a, %b : !buffer to !buffer
  }
  return
}

// -----

// An input is live from the start, wherever it is declared.
!buffer = memref<16xf32>
func.func @main(%v: f32, %arena: memref<64xi8>, %y: !buffer) {
  %c0 = arith.constant 0 : index
  // expected-note @below {{by this one}}
  %b = memref.view %arena[%c0][] : memref<64xi8> to !buffer
  linalg.fill ins(%v : f32) outs(%b : !buffer)
  // expected-error @below {{buffer is overwritten while it is live}}
  %a = memref.view %arena[%c0][] {loop.holds_input = 0} : memref<64xi8> to !buffer
  memref.copy %a, %y : !buffer to !buffer
  return
}
