// Finds the 8-bit weights whose products can be summed four at a time in 16 bits.
#pragma once

#include "loop/support/View.h"

namespace ferrule {

/// Whether a matmul's weights, which `canPack` accepts, suit `fr_tile_matmul_i8_small`. Of each
/// eight along the depth, that kernel sums weights 0, 1, 4 and 5 in 16 bits, and so the other four.
/// No unsigned bytes can overflow that if the four's positive ones add up to at most 128, and their
/// negative ones to at least -128.
bool hasSmallWeights(const View &weights, size_t outerRank);

} // namespace ferrule
