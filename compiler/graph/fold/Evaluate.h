// Computing a layer at compile time.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace ferrule {

/// The result of `op`, which must be one tensor of static shape. Null if an operand is not constant
/// or the operation is not one that can be evaluated.
mlir::TypedAttr evaluateLayer(mlir::Operation *op);

} // namespace ferrule
