include "ir/Pass.td"

def TileForFastMemoryPass : LoopPass<"tile-for-fast-memory"> {
  let summary = "Split layers into tiles whose streamed operand fits the fast memory twice";
  let needs = ["form-layers"];
  let follows = ["align-library-operands"];
  let description = [{
    A library call is split by output channels, and streams its weights, after its whole input if
    that fits too. On a target with no library, a convolution or a matmul is split by rows, and
    streams its input. Tiles are equal, and each is one transfer. A
    layer that has no such tile records why.
  }];
}

def StageTransfersPass : LoopPass<"stage-transfers"> {
  let summary = "Read each operand marked `loop.stage` through a buffer in fast memory";
  let needs = ["tile-for-fast-memory"];
}

def DoubleBufferPass : LoopPass<"double-buffer"> {
  let summary = "Let the iterations of a loop take turns on two copies of their staging buffer";
  let follows = ["stage-transfers"];
}

def PipelineTransfersPass : LoopPass<"pipeline-transfers"> {
  let summary = "Start each tile's transfer before the tile ahead of it is computed";
  let needs = ["double-buffer"];
  let follows = ["tile-layers"];
  let description = [{
    The prologue starts the first transfer. The body waits, starts the next and computes. The
    epilogue waits and computes the last tile.
  }];
}

def PlanFastMemoryPass : LoopPass<"plan-fast-memory"> {
  let summary = "Give offsets in fast memory to the staging buffers";
  let needs = ["flatten-tensor"];
  let follows = ["pipeline-transfers"];
  let description = [{
    The memory starts with a guard, as large as any library call reads ahead of its input.
  }];
}

def OpenStreamsPass : LoopPass<"open-streams"> {
  let summary = "Have the target's streaming engines fetch the long runs that vector loops read";
  let needs = ["flatten-tensor"];
  let follows = ["vectorize-loop", "remove-no-op"];
}
