include "ir/Pass.td"

def MaterializePaddingPass : LoopPass<"materialize-padding"> {
  let summary = "Give each convolution an input that needs no bounds test and no zero point";
  let follows = ["convert-layout"];
  let description = [{
    Padding becomes a larger tensor, filled with the zero point, that all the convolutions of one
    input share. The zero point then moves into the bias, and 8-bit input gets the sign that the
    target's dot product takes. The gaps of a transposed convolution are not stored, so that keeps
    its zero point and any padding that is less than a gap.
  }];
  let options = [
    Option<"pools", "pools", "bool", "false",
           "Also pad an input that only a pool reads, so that the pool can run by rows">
  ];
}

def BufferizePass : LoopPass<"bufferize"> {
  let summary = "Turn tensors into buffers, and results into output arguments";
  let needs = ["expand-qdq"];
  let follows = ["materialize-padding"];
  let description = [{
    Upstream's one-shot bufferization, after giving every operation a destination of its own and
    writing a pad as a copy and the fills of its border. A concatenation of many parts first
    becomes a tree of small ones, and a long run of slices or updates of one tensor is analysed in
    pieces, which keeps the time linear.
  }];
}

def ElideCopiesPass : LoopPass<"elide-copies"> {
  let summary = "Make producers write straight into the buffer that their result is copied to";
  let needs = ["bufferize"];
  let description = [{
    This is what makes concatenation, padding and returning a result free. A copy stays if its
    source is not a whole allocation, if anything else writes where it goes, or if a reader needs
    the source dense.
  }];
}

def FillBordersWholePass : LoopPass<"fill-borders-whole"> {
  let summary = "Fill all of a padded buffer before its contents arrive, where its rows are short";
  let needs = ["bufferize"];
  let follows = ["elide-copies"];
  let description = [{
    The sides of a border are an element or two in each row. One long run of whole vectors replaces
    the fills that are marked `loop.border`.
  }];
}

def FormLayersPass : LoopPass<"form-layers"> {
  let summary = "Wrap the code of each layer in a scope, with its facts for the manifest";
  let needs = ["bufferize"];
  let follows = ["elide-copies", "fuse-rows"];
}
