// Tells which layers have the same weights, so that a rewrite does not give each a copy of its own.
#pragma once

#include "ir/Constants.h"

namespace ferrule {

/// Compares contents, since an exporter or a folded transpose may have repeated the constant.
class SharedWeights {
public:
  explicit SharedWeights(mlir::ModuleOp module);

  /// Whether the weights of this convolution or matmul, as they were when counted, are large and
  /// also those of another.
  [[nodiscard]] bool areSharedBy(mlir::Operation *layer) const { return sharers.contains(layer); }

private:
  llvm::DenseSet<mlir::Operation *> sharers;
};

} // namespace ferrule
