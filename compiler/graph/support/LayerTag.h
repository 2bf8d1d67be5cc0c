// Which source node's output an operation's result equals. Locations cannot say: a layer stands
// for many nodes, and some of them have moved. Tags exist only while layers are being exposed.
#pragma once

#include "analysis/Signature.h"

namespace ferrule {

struct LayerTag {
  std::string node;
  /// Dimension `i` of the result is dimension `order[i]` of the node's output.
  llvm::SmallVector<int64_t> order;
  std::optional<Quantization> quantization;
  bool isUnsigned = false;

  static std::optional<LayerTag> of(mlir::Operation *op);
  static void removeFrom(mlir::Operation *op);
  void attachTo(mlir::Operation *op) const;
};

} // namespace ferrule
