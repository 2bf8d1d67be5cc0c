include "ir/Pass.td"

def FuseRowsPass : LoopPass<"fuse-rows"> {
  let summary = "Run a softmax, a norm or a whole attention a block of rows at a time";
  let needs = ["bufferize"];
  let follows = ["elide-copies"];
  let description = [{
    Starts from a reduction along the last dimension, and takes in each neighbouring layer that
    treats the same rows one by one, however the model spells it: elementwise operations, copies,
    reductions, and matmuls of two activations. They become one layer, whose intermediate results
    shrink to a block that stays in the cache. Threads take whole blocks.
  }];
}

def FuseBandsPass : LoopPass<"fuse-bands"> {
  let summary = "Run a chain of depthwise and pointwise convolutions a few rows at a time";
  let needs = ["form-layers"];
  let follows = ["materialize-padding"];
  let description = [{
    A result too large for L2 that only the next layer reads shrinks to a window of rows, which
    slides down the image. The chain becomes one layer: the loop that `stream-rows` makes, with bands
    of many rows, and a strip of the image for each thread. Shapes must be static.
  }];
}

def StreamRowsPass : LoopPass<"stream-rows"> {
  let summary = "Run layers in place, or together a few rows at a time, so that the arena is small enough";
  let needs = ["form-layers"];
  let follows = ["materialize-padding", "elide-copies", "move-inputs-to-arena"];
  let description = [{
    Convolutions, pools, elementwise layers and padding copies that follow one another become one loop
    over rows, through residual connections too. A result that only they read shrinks to a window of
    rows, and no row is computed twice. The loop's result may follow its input through the same bytes,
    and a sum takes the place of an operand that nothing reads later. Of the plans whose arena is
    within the limit, it takes the one that adds the fewest instructions; if there is none, the
    smallest. Shapes must be static.
  }];
  let options = [
    Option<"arena", "arena", "int64_t", "-1",
           "The limit in bytes; by default what an interpreter needs, less the inputs and outputs">
  ];
}

def TileWinogradPass : LoopPass<"tile-winograd"> {
  let summary = "Run 3x3 convolutions as Winograd transforms around a batch of matmuls";
  let needs = ["form-layers"];
  let follows = ["materialize-padding", "fuse-bands"];
  let description = [{
    The cost model picks F(4x4, 3x3), F(2x2, 3x3) or neither, and the number of tiles to transform
    at a time so that they stay in L2. With open sizes it plans for a typical image, and a run on a
    very small one takes the direct algorithm. A dilated layer has tiles on each of its interleaved grids.

    Bytes are transformed in integers where the target multiplies them in 16 bits anyway. That is
    exact: the sums are those of the direct algorithm, bit for bit.

    A float transform spreads the rounding error of a tile's largest values, and any infinity or NaN, over
    the whole tile. So each tile is tested as it runs, and one with an outlier or an empty window is
    convolved directly. A whole layer stays direct if its weights can give sums of exactly zero or
    of one sign, and a later comparison, root, logarithm or division could tell. So does one
    whose filters skip whole channels or taps, since the test cannot speak for those.
  }];
}

def LowerPlanarPoolsPass : LoopPass<"lower-planar-pools"> {
  let summary = "Turn a pool of channels-first planes into loops whose vectors run along the rows";
  let needs = ["form-layers"];
  let description = [{
    `convert-layout` leaves a pool as it is where its input already lies in planes, which saves two
    transpositions. The rows under a window are combined on the stack, and then its columns. A pool
    of the whole image becomes a reduction.
  }];
}

def TileLayersPass : LoopPass<"tile-layers"> {
  let summary = "Turn convolutions, matmuls and pools into loops over register tiles";
  let needs = ["form-layers"];
  let follows = [
    "materialize-padding", "elide-copies", "fuse-bands", "double-buffer", "tile-winograd",
    "lower-planar-pools"
  ];
  let description = [{
    Chooses the tile and the loop order from the cost model, and packs constant weights in the
    order that the tile reads them. Layers that have the same weights share one packed copy.
    On a microcontroller with a fast memory, it also stages them there, a few panels at a time.
    Integer weights that are computed at run time are packed then. A transposed convolution runs in
    phases that skip the zeros between its input's pixels. With few output channels, the vectors
    run along the sum, and on a channels-first image along its rows.
  }];
}

def SplitLongSumsPass : LoopPass<"split-long-sums"> {
  let summary = "Add up a long f32 reduction in blocks, so that its error does not grow with it";
  let needs = ["bufferize"];
  let follows = ["share-reductions"];
  let description = [{
    A sum of more than 1,024 terms becomes a loop over blocks of 256. Each block is the same
    operation on a part of the operands, and the blocks are added in f64. Where the length varies,
    each run chooses. `tile-dispatch` does the same for long pools, convolutions and matmuls.
  }];
}

def LowerElementwisePass : LoopPass<"lower-elementwise"> {
  let summary = "Turn linalg operations and copies into as few loops as their strides allow";
  let needs = ["bufferize"];
  let follows = ["split-long-sums"];
  let description = [{
    An input that lies transposed is read in blocks, which are transposed in registers: straight to
    the output for a copy, and to the stack for any other work.
  }];
}

def TileDispatchPass : LoopPass<"tile-dispatch"> {
  let summary = "Give each tile a function: a microkernel, then the epilogue as loops";
  let needs = ["bufferize"];
  let follows = ["tile-layers"];
  let description = [{
    The target's table of microkernels is searched by the tile's kind, element types and strides.
    The function takes pointers, so tiles of one shape and epilogue share it. A tile that no
    microkernel takes keeps its reference loops, and its layer records why. A long float sum calls
    the microkernel on one block of its terms at a time, and adds the blocks in f64.
  }];
}

def VectorizeLoopPass : LoopPass<"vectorize-loop"> {
  let summary = "Rewrite the loops marked `loop.vectorize` on the target's vectors";
  let needs = ["flatten-tensor"];
  let follows = ["lower-intrin"];
  let description = [{
    Every value gets 32-bit lanes, unless the target has narrow ones and the loop only moves, compares
    and looks up bytes or halfwords. The last iteration loads and stores fewer lanes, so nothing is
    touched past a buffer's end. A loop with anything that has no vector form stays scalar. If it
    is plain arithmetic on 64-bit numbers or on truth values, it is cut into blocks that a C compiler
    vectorises at `-O2`, as GCC does from version 12. A loop
    that carries a sum, a maximum, a minimum or a float product keeps one in each lane, and combines them
    at the end; a long loop over floats keeps four. An index joins the lanes where 32 bits hold it. A load from
    such an index is a gather, which is made only if the loop has enough other work.
  }];
  let options = [Option<"enableVectorize", "enable-vectorize", "bool", "true",
                        "If false, marked loops become ordinary scalar loops">];
}
