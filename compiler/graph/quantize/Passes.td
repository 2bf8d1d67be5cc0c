include "ir/Pass.td"

def LowerSoftmaxPass : GraphPass<"lower-softmax"> {
  let summary = "Compute a softmax between a dequantize of bytes and a quantize in integers";
  let description = [{
    The arithmetic is that of a `.tflite` model's softmax: a table of powers, their sum, and its
    reciprocal. Each side must have one scale, and there must be fewer than 4,096 classes.
  }];
}

def PropagateQdqPass : GraphPass<"propagate-qdq"> {
  let summary = "Move data as integers, and remove round trips through float";
  let follows = ["simplify-graph"];
  let description = [{
    A dequantize sinks below, and a quantize rises above, reshapes, transpositions, slices,
    concatenations, pads, gathers and maximum pools. A per-channel axis moves with the data. A
    quantize that undoes a dequantize goes. No result changes.
  }];
}

def DropBoundaryQdqPass : GraphPass<"drop-boundary-qdq"> {
  let summary = "Make the model's inputs and outputs the integers that it quantises them to";
  let follows = ["propagate-qdq"];
  let description = [{
    Their scales and zero points go to the signature. One that must stay float is an error.
  }];
}

def ChooseSignsPass : GraphPass<"choose-signs"> {
  let summary = "Give 8-bit activations the sign that the target multiplies fastest";
  let follows = ["propagate-qdq", "drop-boundary-qdq"];
  let description = [{
    The zero point moves by 128, so no real value changes. Integers that anything but a dequantize
    can see, such as inputs and outputs, keep their sign.
  }];
  let options = [Option<"toUnsigned", "unsigned", "bool", "false", "Prefer unsigned integers">];
}

def MatchQdqPass : GraphPass<"match-qdq"> {
  let summary = "Wrap each float computation between dequantizes and a quantize in a composite";
  let follows = ["propagate-qdq", "choose-signs"];
  let description = [{
    A pattern holds any elementwise operations, and convolutions, matmuls and sum pools that read
    dequantizes. A convolution or matmul of dequantizes matches even with no quantize after it.
  }];
}

def LowerQdqPass : GraphPass<"lower-qdq"> {
  let summary = "Write each composite as integer layers, or inline it and record why";
  let needs = ["match-qdq"];
  let description = [{
    Weights lose their zero points and the bias becomes an integer. What remains is one elementwise
    operation, with all scales combined, that ends in `nn.round_saturate`. ReLU and Clip become its
    bounds. A bias that would overflow the accumulator is added there too.
  }];
}

def ExplainFloatLayersPass : GraphPass<"explain-float-layers"> {
  let summary = "Record why each float layer of a quantised model is not integer";
  let follows = ["lower-qdq"];
  let options = [
    Option<"requireInteger", "require-integer", "bool", "false", "Report each one as an error">
  ];
}

def KeepWeightsInBlocksPass : GraphPass<"keep-weights-in-blocks"> {
  let summary = "Let matmuls and gathers read weights of 4 or 8 bits that have a scale for each block";
  let follows = ["lower-qdq"];
  let description = [{
    Follows the weights back through transpositions, reshapes and slices to the dequantize of a
    constant, and finds the runs that share a scale. They are packed in a layout that depends on
    their values alone, so a table that is also a layer's weights is stored once. Codes, scales and
    zero points each take the narrowest type that holds them exactly.
  }];
  let options = [
    Option<"products", "products", "bool", "true", "Take matmuls, and not only gathers">,
    Option<"quantizeInputs", "quantize-inputs", "bool", "false",
           "Quantise the input of every such matmul, and not only where the model allows it">
  ];
}

def KeepHalfFloatsPass : GraphPass<"keep-half-floats"> {
  let summary = "Let convolutions, matmuls and gathers read f16 and bf16 weights as two bytes";
  let follows = ["fuse-epilogues"];
  let description = [{
    Import widens every constant, so that it can be folded like any other. In a model that has 16-bit
    floats, this narrows the weights again wherever that changes no value. A matmul whose second
    factor is widened at run time, as a 16-bit cache is, reads that factor as it is stored.
  }];
}

def KeepWeightsQuantizedPass : GraphPass<"keep-weights-quantized"> {
  let summary = "Let a matmul of floats read 8-bit weights as they are";
  let follows = ["lower-qdq"];
  let description = [{
    `matmul(x, (w - z) * s)` becomes `matmul(x, w - z) * s`, so the weights take a quarter of the
    memory and of the time to fetch. The scale is per tensor or per column. Where `w - z` does not
    fit a signed byte, the kernel takes the rest of `z` from each weight as it loads it.
  }];
}

def ExpandQdqPass : GraphPass<"expand-qdq"> {
  let summary = "Inline composites and write quantize and dequantize as elementwise arithmetic";
  let follows = ["lower-qdq", "keep-weights-quantized"];
}

def SimplifyRoundingPass : GraphPass<"simplify-rounding"> {
  let summary = "Shorten the arithmetic between the roundings in a fused body";
  let follows = ["fuse-epilogues"];
  let description = [{
    A function from one byte to one byte that costs more than a change of scale becomes `nn.lookup`.
    A rounded value that only returns to f32 stays in 32 bits and skips its zero point. `Round`,
    `Clip` and `Cast` become one rounding. A 16-bit float is rounded only after a clamp, and not also before it.
  }];
}

def LowerToFixedPointPass : GraphPass<"lower-to-fixed-point"> {
  let summary = "Replace the float arithmetic between integers and a rounding with integer arithmetic";
  let follows = ["simplify-rounding"];
  let description = [{
    `round(a * x + b * y + c)` becomes `(A * x + B * y + C) >> s`, in 32 bits where that is within
    a quarter of a unit and otherwise in 64. An accumulator first drops the bits that cannot matter.
  }];
  let options = [
    Option<"asTflite", "tflite", "bool", "false", "Make `nn.rescale` of a sum that is only scaled down">,
    Option<"floatVectors", "float-vectors", "bool", "false",
           "For vectors that cannot divide: quantise by a reciprocal, and prefer floats to 64 bits">
  ];
}
