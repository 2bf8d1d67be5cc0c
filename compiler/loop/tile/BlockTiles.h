// The loops of register tiles that multiply by weights in blocks.
#pragma once

#include "ir/NN.h"
#include "loop/support/LoopBuilder.h"
#include "target/Target.h"

namespace ferrule {

/// Rows go through each panel several at a time, or one by one where a run has too few for that.
void emitBlockTiles(LoopBuilder &b, const Target &target, nn::BlockMatmulOp op);

} // namespace ferrule
