// Lays constant weights out in the order that a tile reads them.
#pragma once

#include "loop/View.h"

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

/// From `[outer..., channels, taps, taps, depth, depth]` to
/// `[outer..., panels, taps, taps, steps, width, group]`, padded with zeros.
View packWeights(LoopBuilder &b, const View &weights, size_t outerRank, const Packing &packing);

} // namespace ferrule
