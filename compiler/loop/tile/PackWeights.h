// Lays constant weights out in the order that a tile reads them.
#pragma once

#include "loop/support/DerivedWeights.h"
#include "loop/support/View.h"

namespace ferrule {

struct Packing {
  /// Output channels in a panel.
  int64_t width;
  /// Products in a step of the reduction.
  int64_t group;
  /// Whether a partial last group takes the slots of `loop::matmulSlot`.
  bool readsLastGroupBackwards;
  mlir::Type elementType;
};

/// Whether `weights` views a constant in a way that is known at compile time.
bool canPack(const View &weights, size_t outerRank);

/// The width of the panels that an earlier layer packed these weights in, in the same way
/// otherwise. A layer that shares the weights must take that width.
std::optional<int64_t> earlierWidth(DerivedWeights &packed, const View &weights, size_t outerRank,
                                    const Packing &packing);

/// The first of 127, 255 and 32767 that no integer in the constant behind `weights` exceeds in
/// magnitude. Layers share a tile's function more often with few bounds than with exact ones.
std::optional<int64_t> weightBound(const View &weights);

/// From `[outer..., channels, taps, taps, depth, depth]` to
/// `[outer..., panels, taps, taps, steps, width, group]`, padded with zeros.
View packWeights(LoopBuilder &b, DerivedWeights &packed, const View &weights, size_t outerRank,
                 const Packing &packing);

} // namespace ferrule
