include "mlir/Pass/PassBase.td"

class LoopPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::ferrule::loop::LoopDialect", "::mlir::bufferization::BufferizationDialect"
  ];
}

def MaterializePaddingPass : LoopPass<"materialize-padding"> {
  let summary = "Give each convolution an input that needs no bounds test and no zero point";
  let description = [{
    Padding and input dilation become a larger tensor, filled with the zero point, that all the
    convolutions of one input share. The zero point then moves into the bias, and 8-bit input gets
    the sign that the target's dot product takes.
  }];
}

def BufferizePass : LoopPass<"bufferize"> {
  let summary = "Turn tensors into buffers, and results into output arguments";
  let description = [{
    Upstream's one-shot bufferization, after giving every operation a destination of its own and
    writing a pad as a copy and the fills of its border. A concatenation of many parts first
    becomes a tree of small ones, and a long run of slices or updates of one tensor is analysed in
    pieces, which keeps the time linear.
  }];
}

def ElideCopiesPass : LoopPass<"elide-copies"> {
  let summary = "Make producers write straight into the buffer that their result is copied to";
  let description = [{
    This is what makes concatenation, padding and returning a result free. A copy stays if its
    source is not a whole allocation, if anything else writes where it goes, or if a reader needs
    the source dense.
  }];
}

def FormLayersPass : LoopPass<"form-layers"> {
  let summary = "Wrap the code of each layer in a scope, with its facts for the manifest";
}

def FuseRowsPass : LoopPass<"fuse-rows"> {
  let summary = "Run a softmax, a norm or a whole attention a block of rows at a time";
  let description = [{
    Starts from a reduction along the last dimension, and takes in each neighbouring layer that
    treats the same rows one by one, however the model spells it: elementwise operations, copies,
    reductions, and matmuls of two activations. They become one layer, whose intermediate results
    shrink to a block that stays in the cache. Threads take whole blocks.
  }];
}

def FuseBandsPass : LoopPass<"fuse-bands"> {
  let summary = "Run a chain of depthwise and pointwise convolutions a few rows at a time";
  let description = [{
    A result too large for L2 that only the next layer reads shrinks to a window of rows, which
    slides down the image. The chain becomes one layer. Shapes must be static.
  }];
}

def AlignLibraryOperandsPass : LoopPass<"align-library-operands"> {
  let summary = "Give each library call one image at a time, in dense and aligned buffers";
  let description = [{
    A batch becomes a loop. An input or output that is strided, misaligned or the caller's goes
    through a buffer of the layer's own.
  }];
}

def TileForFastMemoryPass : LoopPass<"tile-for-fast-memory"> {
  let summary = "Split layers into tiles whose streamed operand fits the fast memory twice";
  let description = [{
    A library call is split by output channels, and streams its weights. Any other convolution or
    matmul is split by rows, and streams its input. Tiles are equal, and each is one transfer. A
    layer that has no such tile records why.
  }];
}

def StageTransfersPass : LoopPass<"stage-transfers"> {
  let summary = "Read each operand marked `loop.stage` through a buffer in fast memory";
}

def DoubleBufferPass : LoopPass<"double-buffer"> {
  let summary = "Let the iterations of a loop take turns on two copies of their staging buffer";
}

def PipelineTransfersPass : LoopPass<"pipeline-transfers"> {
  let summary = "Start each tile's transfer before the tile ahead of it is computed";
  let description = [{
    The prologue starts the first transfer. The body waits, starts the next and computes. The
    epilogue waits and computes the last tile.
  }];
}

def PlanFastMemoryPass : LoopPass<"plan-fast-memory"> {
  let summary = "Give offsets in fast memory to staging buffers, and to the activations that fit";
  let description = [{
    Activations that library calls use are taken in the order of the work that reads them. One
    that does not fit stays in the arena, and its layers record that. The memory starts with a
    guard, as large as any call reads ahead of its input.
  }];
}

def TileWinogradPass : LoopPass<"tile-winograd"> {
  let summary = "Run float 3x3 convolutions as Winograd transforms around a batch of matmuls";
  let description = [{
    The cost model picks F(4x4, 3x3), F(2x2, 3x3) or neither, and the number of tiles to transform
    at a time so that they stay in L2.

    A transform spreads the rounding error of a tile's largest values, and any infinity or NaN, over
    the whole tile. So each tile is tested as it runs, and one with an outlier or an empty window is
    convolved directly. A whole layer stays direct if its weights can give sums of exactly zero or
    of one sign, and a later comparison, root, logarithm or division could tell. So does one
    whose filters skip whole channels or taps, since the test cannot speak for those.
  }];
}

def TileLayersPass : LoopPass<"tile-layers"> {
  let summary = "Turn convolutions, matmuls and pools into loops over register tiles";
  let description = [{
    Chooses the tile and the loop order from the cost model, and packs constant weights in the
    order that the tile reads them. Layers that have the same weights share one packed copy.
  }];
}

def SplitLongSumsPass : LoopPass<"split-long-sums"> {
  let summary = "Add up a long f32 reduction in blocks, so that its error does not grow with it";
  let description = [{
    A sum of more than 1,024 terms becomes a loop over blocks of 256. Each block is the same
    operation on a part of the operands, and the blocks are added in f64. Where the length varies,
    each run chooses. `tile-dispatch` does the same for long pools, convolutions and matmuls.
  }];
}

def LowerElementwisePass : LoopPass<"lower-elementwise"> {
  let summary = "Turn linalg operations and copies into as few loops as their strides allow";
}

def TileDispatchPass : LoopPass<"tile-dispatch"> {
  let summary = "Give each tile a function: a microkernel, then the epilogue as loops";
  let description = [{
    The target's table of microkernels is searched by the tile's kind, element types and strides.
    The function takes pointers, so tiles of one shape and epilogue share it. A tile that no
    microkernel takes keeps its reference loops, and its layer records why. A long float sum calls
    the microkernel on one block of its terms at a time, and adds the blocks in f64.
  }];
}

def LowerToReferencePass : LoopPass<"lower-to-reference"> {
  let summary = "Replace operations with the plain loops that define them";
  let options = [Option<"keepKernels", "keep-kernels", "bool", "false",
                        "Leave what the target has a kernel for">];
}

def FlattenTensorPass : LoopPass<"flatten-tensor"> {
  let summary = "Make every buffer one-dimensional, and every access a linear index";
  let description = [{
    Sizes, strides and offsets of subviews and reshapes are folded into each load and store. An
    operation that takes a whole buffer, such as a tile or a copy, gets a `loop.view` with the shape.
    The model's signature keeps the shapes of its inputs and outputs.
  }];
}

def VectorizeLoopPass : LoopPass<"vectorize-loop"> {
  let summary = "Rewrite the loops marked `loop.vectorize` on the target's vectors";
  let description = [{
    Every value gets 32-bit lanes. The last iteration loads and stores fewer lanes, so nothing is
    touched past a buffer's end. A loop with anything that has no vector form stays scalar. A loop
    that carries a float sum, product, maximum or minimum keeps one in each lane, and combines them
    at the end.
  }];
  let options = [Option<"enableVectorize", "enable-vectorize", "bool", "true",
                        "If false, marked loops become ordinary scalar loops">];
}

def StorageRewritePass : LoopPass<"storage-rewrite"> {
  let summary = "Place every allocation in one arena, sized for the largest dimensions";
  let description = [{
    The arena becomes the entry function's last argument, and each allocation, even one inside a
    loop, a view of it at a constant offset. The largest buffer is placed first, at the lowest offset
    that is free for its whole life.
  }];
  let options = [Option<"reuse", "reuse", "bool", "true",
                        "Let buffers that are never live together share memory">];
}

def VerifyStoragePass : LoopPass<"verify-storage"> {
  let summary = "Check the arena's plan by replaying it";
  let description = [{
    Shares no logic with the planner. It evaluates sizes at concrete dimensions where the planner
    bounds them, and tracks who last used each byte where the planner compares lifetimes.
  }];
}

def OutlineScopesPass : LoopPass<"outline-scopes"> {
  let summary = "Turn scopes into functions, and merge equal ones";
}

def VerifySourcesPass : LoopPass<"verify-sources"> {
  let summary = "Fail if an operation has no source";
}
