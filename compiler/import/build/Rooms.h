// Sizes that are computed from values, which nothing in the model bounds.
//
// Memory is planned for a bound that the user gives. Without one the size gets a room: a dimension
// that the caller chooses, like a batch. A run that outgrows a room ends, and reports what it
// needs.
#pragma once

#include "import/build/Builder.h"

namespace ferrule::importer {

/// The end of a refusal that names the model's inputs behind `tensors`. Empty if there are none.
std::string originOf(Builder &b, llvm::ArrayRef<Tensor> tensors);
std::string describeOrigin(llvm::ArrayRef<std::string> inputs);

/// The user's bound on the sizes of this node, or else a new room. `origins` decide the size.
Dim boundOfSize(Builder &b, llvm::ArrayRef<Tensor> origins);

/// Ends the run unless the i64 `value` is at most `bound`, which came from `boundOfSize`.
void checkFits(Builder &b, const Scalar &value, const Dim &bound);

/// The i64 `value` as a size. The run ends if it is negative, or does not fit.
Dim sizeOfValue(Builder &b, const Scalar &value, llvm::ArrayRef<Tensor> origins);

} // namespace ferrule::importer
