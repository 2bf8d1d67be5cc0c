// Finds the 8-bit weights whose products can be summed two or four at a time in 16 bits.
#pragma once

#include "loop/support/View.h"

namespace ferrule {

/// The `short_sum` of a tile with these weights, which are such as `canPack` accepts. No unsigned
/// bytes can overflow a sum whose positive weights add up to at most 128, and whose negative ones
/// to at least -128.
std::optional<int64_t> shortSumOf(const View &weights, size_t outerRank);

} // namespace ferrule
