// Operations that pick and rearrange elements without computing new ones.
#pragma once

#include "ir/NN.h"

namespace ferrule {

/// A reshape, transposition, slice, concatenation, constant pad, broadcast, gather or maximum pool.
/// Each commutes with an increasing function of its elements, and so with quantisation.
class Movement {
public:
  static std::optional<Movement> of(mlir::Operation *op);

  /// The uses of the tensors whose elements are moved.
  [[nodiscard]] llvm::ArrayRef<mlir::OpOperand *> sources() const { return uses; }

  /// The value that a pad adds; null for any other operation.
  [[nodiscard]] mlir::TypedAttr border() const;

  /// Where the indices of one dimension of a source end up.
  struct AxisImage {
    int64_t axis;
    /// For each index of the result's dimension, the source index that its elements have.
    llvm::SmallVector<int64_t> sourceIndices;
  };
  /// Null where elements of different indices mix in a way that no one dimension describes. Not
  /// for the dimension that a concatenation joins.
  [[nodiscard]] std::optional<AxisImage> follow(int64_t sourceAxis) const;

  /// The same movement of other tensors, of the same shapes. `isUnsigned` orders integers for a
  /// maximum, and `newBorder` is what a pad adds.
  mlir::Value rebuild(mlir::OpBuilder &builder, mlir::ValueRange newSources, bool isUnsigned,
                      mlir::TypedAttr newBorder) const;

private:
  Movement(mlir::Operation *op, llvm::ArrayRef<mlir::OpOperand *> uses) : op(op), uses(uses) {}

  mlir::Operation *op;
  llvm::SmallVector<mlir::OpOperand *> uses;
};

} // namespace ferrule
