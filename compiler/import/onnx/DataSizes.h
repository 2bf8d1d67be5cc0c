// Sizes that operators find in their data.
//
// Two tensors can be combined only if their sizes are known to be equal, as those of `boxes[mask]`
// and `scores[mask]` are. So a size is found once for the same operands.
#pragma once

#include "import/onnx/Node.h"

namespace ferrule::importer {

/// Equal only for tensors with the same elements in the same order.
std::string identityOf(Builder &b, const Tensor &x);

/// Calls `find`, unless this block or one around it already has a result for an equal `key`.
Finding findOnce(Builder &b, const std::string &key, llvm::function_ref<Finding()> find);

/// A tensor of one integer as a size. If it is not known, it is clamped to `[0, most]` at run time.
Dim sizeOf(Builder &b, const Tensor &count, const Dim &most);

} // namespace ferrule::importer
