// What `convert-layout` asks of an operation and its neighbours before it chooses a layout.
#pragma once

#include "ir/NN.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace ferrule {

/// Whether `op` gathers a larger result from `source`, and only elementwise work lies between that
/// and the end of the graph, where it must be in its natural order.
bool enlargesForOutput(mlir::linalg::GenericOp op, mlir::Value source);

/// Whether `value` only leaves the function, perhaps after elementwise work and reshapes.
bool isOnlyReturned(mlir::Value value);

/// Whether `conv` is faster on an input in planes, with vectors along its rows. That is so if it
/// has too few filters to fill a vector, or if its sums cost less than transposing its result.
bool prefersPlanes(nn::ConvOp conv);

/// Whether `op` has so few rows that summing across lanes is cheaper than transposing its weights.
bool prefersDotProducts(nn::MatmulOp op);

/// Whether the last dimension of `op` may be flattened in any order, at no cost at run time.
bool feedsOnlyConstantMatmuls(mlir::tensor::CollapseShapeOp op);

} // namespace ferrule
