// The values that an integer can take.
#pragma once

#include "analysis/Sizes.h"

namespace ferrule {

/// Signed bounds on a scalar integer or index; at worst those of its type. Unlike `boundsOf`, it
/// follows integers of any width through arithmetic that may wrap.
Interval rangeOf(mlir::Value value);

/// The value of a constant, or of a splat, that is positive as a signed number.
std::optional<int64_t> positiveConstant(mlir::Value value);

} // namespace ferrule
