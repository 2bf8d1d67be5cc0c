// The constant evaluator. The importer finds shapes with it, and `fold-constants` weights; each
// decides what is worth evaluating.
#pragma once

#include "evaluate/Environment.h"

namespace ferrule {

/// The elements of `result`, a scalar or a tensor of static shape. Null if its operation reads
/// something that `environment` does not know, cannot be evaluated, or would take too long.
std::optional<KnownTensor> evaluate(mlir::OpResult result, Environment &environment);

} // namespace ferrule
