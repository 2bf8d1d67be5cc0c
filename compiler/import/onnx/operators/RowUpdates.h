// Scatters that write only what changes. Each gives nothing where that would take too much code.
#pragma once

#include "import/build/Builder.h"

namespace ferrule::importer {

/// TensorScatter. Rows that would lie outside the cache are dropped, unless it `wraps`.
std::optional<Tensor> insertRows(Builder &b, const Tensor &cache, const Tensor &update,
                                 const Tensor &starts, int64_t axis, bool wraps);

/// ScatterND with no reduction, on operands whose shapes have been checked.
std::optional<Tensor> insertSlices(Builder &b, const Tensor &x, const Tensor &indices,
                                   const Tensor &updates);

} // namespace ferrule::importer
