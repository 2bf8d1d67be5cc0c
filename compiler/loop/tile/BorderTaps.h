// Splits a dilated convolution into regions, each of which skips the taps that it has in padding.
//
// With a dilation of 12 on 24x24 pixels, each quarter of the output sees the image through only
// four of its nine taps.
#pragma once

#include "loop/tile/Contraction.h"

namespace ferrule {

/// The parts of `whole`, which describes `conv`. That is one part unless more save enough work.
llvm::SmallVector<Contraction, 1> splitAtBorders(LoopBuilder &b, nn::ConvOp conv,
                                                 const Contraction &whole);

} // namespace ferrule
