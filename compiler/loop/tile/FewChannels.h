// Contractions with too few output channels to fill a vector, such as a matrix times a vector.
//
// Their vectors run along the reduction instead. That is what a depthwise tile computes, if it
// takes each lane for a channel and each vector of the reduction for a row of its window. The lanes
// are added at the end.
#pragma once

#include "loop/tile/Contraction.h"

namespace ferrule {

/// Whether sums of `steps` kernel steps, for so many channels, are faster that way.
bool sumsFasterAlongLanes(const Target &target, int64_t channels, int64_t steps);

/// Emits `contraction` that way, with the epilogue of `op`, unless it cannot or that is slower.
mlir::LogicalResult emitAlongLanes(LoopBuilder &b, const Target &target, DerivedWeights &packed,
                                   nn::AccumulatingOpInterface op, Contraction contraction);

} // namespace ferrule
