// What kind of loop a `linalg.generic` is.
#pragma once

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace ferrule {

/// `op`, if it is a generic that computes each element of its one result independently, in the
/// result's own order. Its body may still use `linalg.index` and `tensor.extract`.
mlir::linalg::GenericOp asParallel(mlir::Operation *op);

mlir::Value yieldedBy(mlir::Block &body);

/// Whether an elementwise operation only passes on the elements of its one input.
bool isCopy(mlir::linalg::GenericOp op);

} // namespace ferrule
