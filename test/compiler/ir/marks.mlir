// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --canonicalize

// Each of these is in its place.
module attributes {ferrule.target = "c_static -mcpu=generic", loop.reference} {
  func.func @main(%n: index {ferrule.bounds = array<i64: 1, 4>, loop.name = "n"},
                  %y: memref<4xf32> {ferrule.output}) attributes {loop.side = "host"} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    scf.for %i = %c0 to %n step %c1 {
    } {loop.unroll = true, loop.vectorize, mine.anything = 3}
    return
  }
}

// -----

func.func @misspelt(%n: index) {
  // expected-error @below {{has the unknown mark 'loop.unrol'; did you mean 'loop.unroll'?}}
  scf.for %i = %n to %n step %n {
  } {loop.unrol}
  loop.dma_wait
  return
}

// -----

func.func @misplaced() {
  // expected-error @below {{has the mark 'loop.vectorize', which belongs on an scf.for}}
  loop.dma_wait {loop.vectorize}
  return
}

// -----

// expected-error @below {{has the mark 'loop.packed' on an argument, which belongs on a function}}
func.func @on_an_argument(%n: index {loop.packed}) {
  loop.dma_wait
  return
}

// -----

func.func @false_is_not_absent(%n: index) {
  // expected-error @below {{has a malformed mark 'loop.unroll', which takes no value}}
  scf.for %i = %n to %n step %n {
  } {loop.unroll = false}
  loop.dma_wait
  return
}

// -----

// expected-error @below {{has a malformed mark 'loop.side', which takes "host", "device" or "both"}}
func.func @side() attributes {loop.side = "dsp"} {
  loop.dma_wait
  return
}

// -----

// expected-error @below {{has a malformed mark 'ferrule.bounds'}}
func.func @bounds(%n: index {ferrule.bounds = array<i64: 1>}) {
  loop.dma_wait
  return
}

// -----

func.func @field(%x: memref<1x2x4x4xi8>, %y: memref<1x2x3x3xi8>) {
  // expected-error @below {{has a malformed mark 'nn.library'}}
  nn.pool max nchw ins(%x : memref<1x2x4x4xi8>) outs(%y : memref<1x2x3x3xi8>)
    {window = array<i64: 2, 2>, nn.library = {function = "f", allignment = 64}}
  return
}

// -----

// expected-error @below {{has a malformed mark 'ferrule.declined'}}
module attributes {ferrule.declined = ["a reason with no location"]} {
  func.func @main() {
    loop.dma_wait
    return
  }
}
