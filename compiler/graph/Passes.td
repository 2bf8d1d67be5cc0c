include "mlir/Pass/PassBase.td"

class GraphPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::ferrule::nn::NNDialect"];
}

def FoldPreprocessingPass : GraphPass<"fold-preprocessing"> {
  let summary = "Let the model take its image as the camera or sensor gives it";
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

def TagLayersPass : GraphPass<"tag-layers"> {
  let summary = "Mark the operation that gives each source node's output, for expose-layers";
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
  let description = [{
    A pool has kernels and an integer form. This applies to two axes of an image, and to any axes
    between a dequantize and a quantize.
  }];
}

def SimplifyGraphPass : GraphPass<"simplify-graph"> {
  let summary = "Drop operations that change nothing, and bring the rest into a form that fuses";
  let description = [{
    Uniform constants become scalars. An elementwise operation moves above the reshapes and
    transpositions that part it from a layer: any if it has one input, else reshapes that only add
    or drop dimensions of size one.
  }];
}

def FoldIntoWeightsPass : GraphPass<"fold-into-weights"> {
  let summary = "Fold per-channel scales and shifts, and zero padding, into convolutions and matmuls";
  let description = [{
    `conv(pad(x), w, b) * s + t` becomes `conv(x, w * s, b * s + t)` with larger `pads`. Quantised
    weights take a shift but no scale, and so do weights that several layers share. For integers,
    zero is the input's zero point. A scale on weights that are computed at run time moves to the
    product.
  }];
}

def PropagateQdqPass : GraphPass<"propagate-qdq"> {
  let summary = "Move data as integers, and remove round trips through float";
  let description = [{
    A dequantize sinks below, and a quantize rises above, reshapes, transpositions, slices,
    concatenations, pads, gathers and maximum pools. A per-channel axis moves with the data. A
    quantize that undoes a dequantize goes. No result changes.
  }];
}

def DropBoundaryQdqPass : GraphPass<"drop-boundary-qdq"> {
  let summary = "Make the model's inputs and outputs the integers that it quantises them to";
  let description = [{
    Their scales and zero points go to the signature. One that must stay float is an error.
  }];
}

def ChooseSignsPass : GraphPass<"choose-signs"> {
  let summary = "Give 8-bit activations the sign that the target multiplies fastest";
  let description = [{
    The zero point moves by 128, so no real value changes. Integers that anything but a dequantize
    can see, such as inputs and outputs, keep their sign.
  }];
  let options = [Option<"toUnsigned", "unsigned", "bool", "false", "Prefer unsigned integers">];
}

def MatchQdqPass : GraphPass<"match-qdq"> {
  let summary = "Wrap each float computation between dequantizes and a quantize in a composite";
  let description = [{
    A pattern holds any elementwise operations, and convolutions, matmuls and sum pools that read
    dequantizes. A convolution or matmul of dequantizes matches even with no quantize after it.
  }];
}

def LowerQdqPass : GraphPass<"lower-qdq"> {
  let summary = "Write each composite as integer layers, or inline it and record why";
  let description = [{
    Weights lose their zero points and the bias becomes an integer. What remains is one elementwise
    operation, with all scales combined, that ends in `nn.round_saturate`. ReLU and Clip become its
    bounds. A bias that would overflow the accumulator is added there too.
  }];
}

def ExplainFloatLayersPass : GraphPass<"explain-float-layers"> {
  let summary = "Record why each float layer of a quantised model is not integer";
  let options = [
    Option<"requireInteger", "require-integer", "bool", "false", "Report each one as an error">
  ];
}

def KeepWeightsQuantizedPass : GraphPass<"keep-weights-quantized"> {
  let summary = "Let a matmul of floats read 8-bit weights as they are";
  let description = [{
    `matmul(x, (w - z) * s)` becomes `matmul(x, w - z) * s`, so the weights take a quarter of the
    memory and of the time to fetch. The scale is per tensor or per column. Where `w - z` does not
    fit a signed byte, the kernel takes the rest of `z` from each weight as it loads it.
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
    permutes the weights instead. A matmul of a few rows by a matrix that lies transposed, such as
    one query by a cache of keys, becomes dot products along memory.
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

def RouteChannelsPass : GraphPass<"route-channels"> {
  let summary = "Replace channel shuffles, and slices of concatenations, by permuted weights";
  let description = [{
    Each channel that a dense convolution reads is traced to the layer that computed it. The
    channels are then copied at most once, in runs, and the weights take their order. A depthwise
    convolution in between passes the order on. Weights that several layers share keep their order.
  }];
}

def NestConcatsPass : GraphPass<"nest-concats"> {
  let summary = "Let a concatenation extend an earlier one that has the same first parts";
  let description = [{
    `concat(a, b, c)` after `ab = concat(a, b)` becomes `concat(ab, c)`. A part can be computed in
    place in one concatenation only, so a growing list of features is then never copied.
  }];
}

def SimplifyRoundingPass : GraphPass<"simplify-rounding"> {
  let summary = "Shorten the arithmetic between the roundings in a fused body";
  let description = [{
    A function from one byte to one byte that costs more than a change of scale becomes `nn.lookup`.
    A rounded value that only returns to f32 stays in 32 bits and skips its zero point.
  }];
}

def ExposeLayersPass : GraphPass<"expose-layers"> {
  let summary = "Append the result of each tagged layer to the outputs";
  let description = [{
    An output has the name and the layout of the source node whose output it equals.
  }];
}
