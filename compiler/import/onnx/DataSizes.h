// Sizes that operators find in their data.
//
// A size is found once for the same operands, so that those of `boxes[mask]` and `scores[mask]` are
// known to be equal. The run checks what is needed of sizes that were found apart.
#pragma once

#include "import/onnx/Node.h"

namespace ferrule::importer {

/// Equal only for tensors with the same elements in the same order.
std::string identityOf(Builder &b, const Tensor &x);

/// Calls `find`, unless this block or one around it already has a result for an equal `key`.
Finding findOnce(Builder &b, const std::string &key, llvm::function_ref<Finding()> find);

/// A tensor of one integer as a size. If it is not known, it is clamped to `[0, most]` at run time.
Dim sizeOf(Builder &b, const Tensor &count, const Dim &most);

/// The integers of `x`, which is or comes from input `i`, as sizes. One that is not known needs a
/// bound from the user, which the run checks.
Shape sizesFromValues(Node &node, const Tensor &x, int64_t i);

/// Has the run check `relation`, which involves a data size, before anything can rely on it.
void checkDataSizes(Builder &b, Relation relation);

} // namespace ferrule::importer
