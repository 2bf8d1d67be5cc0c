// States that each run appends to, such as a key-value cache.
//
// A model takes `past` of a symbolic length, and gives `concat(past, new)`. The state gets room for
// the longest result, and the run writes only `new`. The length, unless another input gives it,
// becomes a state too, which counts the rows.
#pragma once

#include "analysis/Signature.h"
#include "import/build/Dim.h"

namespace ferrule::importer {

struct GrowingState {
  /// Its places among the inputs and the outputs of the signature.
  size_t input, output;
  size_t axis;
  /// The dimension of the signature that is the old value's length.
  unsigned dim;
  int64_t capacity;
};

/// Refuses a pair that is not a tensor with one bounded dimension and its extension along that.
GrowingState asGrowingState(const Signature &signature, size_t input, size_t output,
                            mlir::Value newValue, mlir::Value oldValue, const Shape &newShape);

/// Rewrites the finished body of `entry`, and `signature` to match.
void growInPlace(mlir::func::FuncOp entry, Signature &signature,
                 llvm::ArrayRef<GrowingState> states);

} // namespace ferrule::importer
