// Guesses the sizes that a model will run at, for choices that affect only its speed.
#pragma once

#include "mlir/IR/OpDefinition.h"

namespace ferrule {

/// The value of `index` on a likely input. A dimension with a bound is at its bound. One without is
/// 1 if it is a batch, a few hundred if it is a side of an image, and otherwise very large.
int64_t typicalSize(mlir::OpFoldResult index);

} // namespace ferrule
