// Finds the 8-bit weights whose products can be summed two or four at a time in 16 bits.
#pragma once

#include "loop/support/View.h"

namespace ferrule {

/// How many products of a matmul's weights `fr_tile_matmul_i8_small` can sum in 16 bits.
enum class SmallWeights : uint8_t {
  None,
  /// No weight's magnitude is above `kSmallPairBound`, which the tile must state as its bound.
  InPairs,
  /// Of each eight along the depth, weights 0, 1, 4 and 5, and so the other four. No unsigned bytes
  /// can overflow that if the four's positive ones add up to at most 128, and their negative ones
  /// to at least -128.
  InFours
};

constexpr int64_t kSmallPairBound = 64;

/// `weights` are such as `canPack` accepts.
SmallWeights smallnessOf(const View &weights, size_t outerRank);

} // namespace ferrule
