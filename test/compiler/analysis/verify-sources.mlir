// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --verify-sources

// expected-error @below {{holds a 'arith.negf' that has no source}}
func.func @lost(%x: f32) -> f32 {
  %0 = arith.negf %x : f32 loc(unknown)
  return %0 : f32
}

// -----

func.func @shared_constant() -> f32 {
  %0 = arith.constant 1.0 : f32 loc(unknown)
  return %0 : f32
}
