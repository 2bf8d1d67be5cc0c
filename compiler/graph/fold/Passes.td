include "ir/Pass.td"

def FoldPreprocessingPass : GraphPass<"fold-preprocessing"> {
  let summary = "Let the model take its image as the camera or sensor gives it";
  let follows = ["tag-layers"];
  let description = [{
    The input gets the given type and layout, and the model sees `(x - mean) / std`. This is an
    operation ahead of the first layer, not a change to its weights, so padding still reads as zero.
  }];
  let options = [
    Option<"inputType", "type", "std::string", "", "u8, i8, u16, i16 or f32">,
    Option<"inputLayout", "layout", "std::string", "", "nchw or nhwc">,
    ListOption<"mean", "mean", "double", "One value, or one per channel">,
    ListOption<"deviation", "std", "double", "One value, or one per channel">
  ];
}

def FoldConstantsPass : GraphPass<"fold-constants"> {
  let summary = "Compute at compile time each layer whose operands are all constant";
  let description = [{
    A broadcast that would add many elements stays, unless its result becomes weights. So does the
    dequantize of a constant, and data movement after it, since they mark quantised weights.
  }];
}

def RaiseReductionsPass : GraphPass<"raise-reductions"> {
  let summary = "Write sums and maxima along axes as global pools";
  let follows = ["fold-constants"];
  let description = [{
    A pool has kernels and an integer form. This applies to two axes of an image, and to any axes
    between a dequantize and a quantize.
  }];
}

def SimplifyGraphPass : GraphPass<"simplify-graph"> {
  let summary = "Drop operations that change nothing, and bring the rest into a form that fuses";
  let description = [{
    Uniform constants become scalars. An elementwise operation moves above the reshapes and
    transpositions that part it from a layer: any if it has one input, else those that merge or
    split no dimension along which another input varies.
  }];
}

def FoldIntoWeightsPass : GraphPass<"fold-into-weights"> {
  let summary = "Fold per-channel scales and shifts, and zero padding, into convolutions and matmuls";
  let follows = ["fold-constants", "simplify-graph"];
  let description = [{
    `conv(pad(x), w, b) * s + t` becomes `conv(x, w * s, b * s + t)` with larger `pads`. Quantised
    weights take a shift but no scale, and so do weights that several layers share. For integers,
    zero is the input's zero point. A scale on weights that are computed at run time moves to the
    product.
  }];
}
