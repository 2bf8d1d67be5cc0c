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
    that TI has run. A matrix product that has no such form, such as one of two activations, becomes
    an `nn.matmul` of rows and columns that are scaled to 16 bits. A layer that cannot be rewritten
    records why.
  }];
}

def CallFirmwareKernelsPass : GraphPass<"call-firmware-kernels"> {
  let summary = "Give the firmware the int8 maximum pools that it computes wholly in vectors";
  let follows = ["lower-qdq"];
}

def ExpandPlanarPoolsPass : GraphPass<"expand-planar-pools"> {
  let summary = "Write each integer pool as elementwise layers and reductions, which suit any layout";
  let follows = ["lower-qdq", "call-firmware-kernels"];
  let description = [{
    A pooling tile wants channels-last pixels, and the MMA's layers give planes. A window becomes two
    layers, one for each of its sides, on shifted views of the padded image. A pool of the whole
    image becomes a reduction.
  }];
}

def BroadcastRepeatsPass : GraphPass<"broadcast-repeats"> {
  let summary = "Write a gather that only repeats each element, as nearest upsampling does, as a broadcast";
  let follows = ["lower-qdq"];
  let description = [{
    A gather along the rows of a plane moves one element at a time. A broadcast moves vectors.
  }];
}

def LowerFirmwareCallsPass : LoopPass<"lower-firmware-calls"> {
  let summary = "Turn each operation marked `nn.library` into a call with the firmware's arguments";
  let needs = ["flatten-tensor"];
  let follows = ["align-library-operands", "remove-no-op", "narrow-data-type"];
  let description = [{
    The operation moves into the region of a `loop.library_call`, and so keeps its meaning. A tile of
    the output channels of an int8 convolution calls the sliced wrapper, which takes whole arrays and
    finds the tile itself. The mark says if the call has fewer channels than TI's documents ask for.
  }];
}
