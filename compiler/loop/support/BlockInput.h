// The input of an `nn.block_matmul`, cut into the runs that meet one block of weights.
#pragma once

#include "ir/NN.h"
#include "loop/support/View.h"

namespace ferrule {

struct BlockInput {
  /// `[rows..., blocks, depth]`, with adjacent elements, and zeros wherever the weights are padded.
  /// They are bytes if the layer quantises its input.
  View values;
  /// For bytes, `[rows..., blocks, 2]`: the scale of a run, and its sum. Otherwise null.
  View scales;

  /// Takes `input`, `[rows..., K]`, as it is where that serves, and otherwise fills scratch memory.
  static BlockInput prepare(LoopBuilder &b, nn::BlockMatmulOp op, const View &input,
                            bool usesThreads);

  [[nodiscard]] BlockInput at(llvm::ArrayRef<Index> position) const {
    return {values.at(position), scales.at(position)};
  }
};

} // namespace ferrule
