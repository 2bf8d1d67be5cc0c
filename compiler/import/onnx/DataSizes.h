// Sizes that operators find in their data.
//
// A size is found once for the same operands, so that those of `boxes[mask]` and `scores[mask]` are
// known to be equal. The run checks what is needed of sizes that were found apart.
#pragma once

#include "import/build/Regions.h"
#include "import/onnx/Node.h"

namespace ferrule::importer {

/// Equal only for tensors with the same elements in the same order.
std::string identityOf(Builder &b, const Tensor &x);

/// Calls `find`, unless this block or one around it already has a result for an equal `key`.
Finding findOnce(Builder &b, const std::string &key, llvm::function_ref<Finding()> find);

/// A tensor of one integer as a size. If it is not known, it is clamped to `[0, most]` at run time.
Dim sizeOf(Builder &b, const Tensor &count, const Dim &most);

/// `x` as the flat tensors that it was joined from. A list is often a few known numbers around one
/// from the data, and the known ones must stay so.
Tensors piecesOf(Builder &b, const Tensor &x);

/// One integer of a list, such as a shape.
struct ListedSize {
  std::optional<Dim> known;
  /// Otherwise, where a run finds it.
  Tensor list;
  int64_t position = 0;

  /// As an i64.
  [[nodiscard]] Scalar value(Builder &b) const;
  /// As a size, which needs a bound or a room if it is not known.
  [[nodiscard]] Dim size(Builder &b) const;
};

/// The integers of `x`, which is or comes from input `i`.
llvm::SmallVector<ListedSize, 0> listSizes(Node &node, const Tensor &x, int64_t i);
/// The same, each as a size.
Shape sizesFromValues(Node &node, const Tensor &x, int64_t i);

/// Has the run check `relation`, which involves a data size, before anything can rely on it.
void checkDataSizes(Builder &b, Relation relation);

} // namespace ferrule::importer
