include "mlir/Pass/PassBase.td"

class GraphPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::ferrule::nn::NNDialect"];
}

def FoldConstantsPass : GraphPass<"fold-constants"> {
  let summary = "Compute at compile time each layer whose operands are all constant";
  let description = [{
    A broadcast that would add many elements stays, unless its result becomes weights. So does the
    dequantize of a constant, and data movement after it, since they mark quantised weights.
  }];
}

def SimplifyGraphPass : GraphPass<"simplify-graph"> {
  let summary = "Drop operations that change nothing, and bring the rest into a form that fuses";
  let description = [{
    Uniform constants become scalars. An elementwise operation moves above a reshape that only adds
    or drops dimensions of size one.
  }];
}

def FoldIntoWeightsPass : GraphPass<"fold-into-weights"> {
  let summary = "Fold per-channel scales and shifts, and zero padding, into convolutions and matmuls";
  let description = [{
    `conv(pad(x), w, b) * s + t` becomes `conv(x, w * s, b * s + t)` with larger `pads`. Quantised
    weights take a shift but no scale. For integers, zero is the input's zero point.
  }];
}

def ExpandQdqPass : GraphPass<"expand-qdq"> {
  let summary = "Inline composites and write quantize and dequantize as elementwise arithmetic";
}

def ConvertLayoutPass : GraphPass<"convert-layout"> {
  let summary = "Make convolutions and pools channels-last, with as few copies as possible";
  let description = [{
    One walk gives each value an order in memory. A transposition only changes that order, and
    other operations adopt the order of their operands. A copy is made, once, where an operation
    needs another order; it is elementwise, so it can fuse. A flatten that feeds constant weights
    permutes the weights instead.
  }];
}

def FuseElementwisePass : GraphPass<"fuse-elementwise"> {
  let summary = "Merge elementwise operations where no element is then computed twice";
  let description = [{
    A producer that can join an epilogue is left for `fuse-epilogues`.
  }];
}

def FuseEpiloguesPass : GraphPass<"fuse-epilogues"> {
  let summary = "Move elementwise operations into the convolution, matmul or pool that they follow";
  let description = [{
    Their other operands become `extras`. The producer moves down if one of those comes later.
  }];
}
