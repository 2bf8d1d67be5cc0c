include "ir/Pass.td"

def ConvertLayoutPass : GraphPass<"convert-layout"> {
  let summary = "Make convolutions and pools channels-last, with as few copies as possible";
  let follows = ["expand-qdq", "offload-mma", "call-firmware-kernels", "expand-planar-pools"];
  let description = [{
    One walk gives each value an order in memory. A transposition only changes that order, and
    other operations adopt the order of their operands. A copy is made, once, where an operation
    needs another order; it is elementwise, so it can fuse. A flatten that feeds constant weights
    permutes the weights instead. A matmul of a few rows by a matrix that lies transposed, such as
    one query by a cache of keys, becomes dot products along memory. A gather that enlarges a tensor
    for an output, such as a last `Resize`, has its input transposed and not its result.
  }];
  let options = [Option<"keepsPlanes", "planes", "bool", "false",
                        "A pool or a light convolution whose input lies in planes stays channels-first">];
}

def RouteChannelsPass : GraphPass<"route-channels"> {
  let summary = "Replace channel shuffles, and slices of concatenations, by permuted weights";
  let follows = ["convert-layout", "fuse-epilogues"];
  let description = [{
    Each channel that a dense convolution reads is traced to the layer that computed it. The
    channels are then copied at most once, in runs, and the weights take their order. A depthwise
    convolution in between passes the order on. Weights that several layers share keep their order.
  }];
}

def NestConcatsPass : GraphPass<"nest-concats"> {
  let summary = "Let a concatenation extend an earlier one that has the same first parts";
  let follows = ["route-channels"];
  let description = [{
    `concat(a, b, c)` after `ab = concat(a, b)` becomes `concat(ab, c)`. A part can be computed in
    place in one concatenation only, so a growing list of features is then never copied.
  }];
}
