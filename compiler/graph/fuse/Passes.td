include "ir/Pass.td"

def TagLayersPass : GraphPass<"tag-layers"> {
  let summary = "Mark the operation that gives each source node's output, for expose-layers";
}

def FuseElementwisePass : GraphPass<"fuse-elementwise"> {
  let summary = "Merge elementwise operations where no element is then computed twice";
  let follows = ["expand-qdq"];
  let description = [{
    A producer that can join an epilogue is left for `fuse-epilogues`.
  }];
}

def FuseEpiloguesPass : GraphPass<"fuse-epilogues"> {
  let summary = "Move elementwise operations into the convolution, matmul or pool that they follow";
  let follows = ["convert-layout", "fuse-elementwise"];
  let description = [{
    Their other operands become `extras`. The producer moves down if one of those comes later.
  }];
}

def ExposeLayersPass : GraphPass<"expose-layers"> {
  let summary = "Append the result of each tagged layer to the outputs";
  let needs = ["tag-layers"];
  let follows = ["fuse-epilogues"];
  let description = [{
    An output has the name and the layout of the source node whose output it equals.
  }];
}
