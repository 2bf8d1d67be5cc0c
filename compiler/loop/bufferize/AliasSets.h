// Keeps upstream's bufferization analysis linear.
//
// For each tensor, that analysis compares all the reads with all the writes of the tensors that may
// share its buffer. Thousands of slices of one tensor, or of updates to one, therefore take
// minutes. A round trip through a buffer costs nothing at run time and starts a new set of aliases:
//
//   %b = bufferization.to_buffer %t
//   %same = bufferization.to_tensor %b restrict
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace ferrule {

/// Adds such round trips wherever a set grows large and no write can go unnoticed by the analysis.
/// Every `tensor.empty` must already be an allocation.
void splitAliasSets(mlir::func::FuncOp entry);

} // namespace ferrule
