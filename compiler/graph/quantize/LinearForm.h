// A real value in the body of a layer, as a weighted sum of products of integers.
#pragma once

#include "graph/support/Coefficient.h"

namespace ferrule {

struct LinearForm {
  struct Term {
    /// One or two conversions of an integer to f32.
    llvm::SmallVector<mlir::Operation *, 2> factors;
    Coefficient scale;
  };
  llvm::SmallVector<Term, 2> terms;
  Coefficient offset;

  /// Null unless `real` is such a sum, with finite coefficients that vary along one axis at most.
  static std::optional<LinearForm> of(mlir::Value real);

  /// The dimension of the layer's result along which coefficients vary.
  [[nodiscard]] std::optional<int64_t> axis() const;
};

/// The tensors that the body of a generic or an epilogue reads, by the argument that each gives.
struct BodyInput {
  mlir::BlockArgument argument;
  mlir::Value tensor;
  mlir::AffineMap map;
};
llvm::SmallVector<BodyInput> bodyInputs(mlir::Operation *layer);

} // namespace ferrule
