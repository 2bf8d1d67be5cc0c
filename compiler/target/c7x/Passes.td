include "ir/Pass.td"

def AlignLibraryOperandsPass : LoopPass<"align-library-operands"> {
  let summary = "Give each library call one image at a time, in dense and aligned buffers";
  let needs = ["form-layers"];
  let description = [{
    A batch becomes a loop. An input or output that is strided, misaligned or the caller's goes
    through a buffer of the layer's own.
  }];
}

def OffloadMmaPass : GraphPass<"offload-mma"> {
  let summary = "Rewrite each quantised convolution and matmul as a call that the MMA takes";
  let follows = ["lower-qdq", "expand-qdq"];
  let description = [{
    The call is an `nn.conv` marked `nn.library`, whose epilogue spells out the MMA's arithmetic.
    Zero points move into its bias, and its scale becomes a 7-bit factor and a shift. Kernels and
    channels are padded with zeros, and the image with its zero point, until the geometry is one
    that the wrappers list. A layer that cannot be rewritten records why.
  }];
}

def CallFirmwareKernelsPass : GraphPass<"call-firmware-kernels"> {
  let summary = "Give int8 maximum pools to the firmware, whose result for them is exact";
  let follows = ["lower-qdq"];
}

def LowerFirmwareCallsPass : LoopPass<"lower-firmware-calls"> {
  let summary = "Turn each operation marked `nn.library` into a call with the firmware's arguments";
  let needs = ["flatten-tensor"];
  let follows = ["align-library-operands", "remove-no-op", "narrow-data-type"];
  let description = [{
    The operation moves into the region of a `loop.library_call`, and so keeps its meaning. A tile of
    the output channels of an int8 convolution calls the sliced wrapper, which takes whole arrays and
    finds the tile itself. The mark gains the points that the call rests on and no source confirms.
  }];
}
