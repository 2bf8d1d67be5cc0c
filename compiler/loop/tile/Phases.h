// A transposed convolution as ordinary ones that skip the zeros between its input's pixels.
//
// With a stride of 2, the even columns of the output see only every other tap, and the odd columns
// the rest. Each such *phase* is a convolution of the input as it is, by a part of the weights.
#pragma once

#include "loop/tile/Contraction.h"

namespace ferrule {

/// Whether `conv` has gaps in its input, and less padding than one gap, so that no phase needs any.
bool runsInPhases(nn::ConvOp conv);

/// Gives `emit` the contractions that make up `conv`, and runs its epilogue where no tap lands.
/// `describe` gives the contraction of an ordinary convolution.
void forEachPhase(LoopBuilder &b, nn::ConvOp conv,
                  llvm::function_ref<Contraction(nn::ConvOp)> describe,
                  llvm::function_ref<void(nn::ConvOp, Contraction)> emit);

} // namespace ferrule
