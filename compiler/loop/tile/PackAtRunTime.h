// Lays out weights that are computed at run time, for kernels that cannot read them where they lie.
#pragma once

#include "loop/tile/PackWeights.h"
#include "target/Target.h"

namespace ferrule {

/// Whether the layer around the builder can have scratch memory, which threads would share.
bool canPackAtRunTime(LoopBuilder &b);

/// Emits loops that copy `[outer..., channels, taps, taps, depth, 1]` to
/// `[outer..., taps, taps, steps, channels, group]`, with room for the channels to fill whole
/// vectors. The `width` of `packing` is that of a vector.
View packAtRunTime(LoopBuilder &b, const Target &target, const View &weights, size_t outerRank,
                   const Packing &packing);

} // namespace ferrule
