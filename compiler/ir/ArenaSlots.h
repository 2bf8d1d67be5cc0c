// The arena of a model with dimensions that have no bound, whose size is found on each run.
#pragma once

#include "mlir/IR/AffineExpr.h"
#include "mlir/IR/Value.h"

namespace ferrule {

/// `extremeOf` for an index, over the entry function's dimensions. `boundsOf` must know the index.
mlir::AffineExpr extremeOverDims(mlir::Value index, bool greatest);

} // namespace ferrule
