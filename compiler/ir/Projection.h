// The indexing maps that a strided view can stand for.
#pragma once

#include "mlir/IR/AffineMap.h"

namespace ferrule {

/// Whether each result of `map` is zero or a dimension of its own. Upstream's test rejects a map
/// whose zeros give it more results than dimensions.
inline bool isProjection(mlir::AffineMap map) {
  return map.dropZeroResults().isProjectedPermutation();
}

} // namespace ferrule
