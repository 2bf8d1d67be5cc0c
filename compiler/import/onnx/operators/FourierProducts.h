// The discrete Fourier transform as a few matrix products.
#pragma once

#include "import/build/Builder.h"

namespace ferrule::importer {

/// Whether a transform of this length needs only small matrices.
bool suitsProducts(const Dim &length);

/// The first `wanted` frequencies of each row of `x`, as `[rows, wanted, 2]`. `x` is
/// `[rows, parts, length]`, with one part if it is real. An inverse is not divided by its length.
Tensor transformByProducts(Builder &b, const Tensor &x, int64_t wanted, bool isInverse);

} // namespace ferrule::importer
