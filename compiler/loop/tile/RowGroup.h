// Finds the operations around a reduction that can run together, a few rows at a time.
#pragma once

#include "ir/Loop.h"
#include "loop/support/View.h"

#include "llvm/ADT/MapVector.h"

namespace ferrule {

/// One buffer that an operation reads or writes.
struct RowAccess {
  mlir::OpOperand *operand;
  View view;
  /// For each dimension of the view, the parallel loop that runs along it, or -1.
  llvm::SmallVector<int64_t> loops;
  bool writes;
};

/// An operation, and which of its loops run along the group's rows.
struct RowOp {
  mlir::Operation *op;
  llvm::SmallVector<RowAccess> accesses;
  /// A loop for each dimension of the rows.
  llvm::SmallVector<int64_t> rowLoops;

  /// The dimension of `access` that runs along dimension `row` of the rows, unless it is broadcast.
  [[nodiscard]] std::optional<size_t> axisOf(const RowAccess &access, size_t row) const;
};

/// Operations in which each row of a result depends only on the same row of the results before it.
/// *Rows* are the parallel dimensions of a reduction: tokens for a norm, heads and queries for a
/// softmax.
struct RowGroup {
  Indices rows;
  /// In program order. All can move down to the last.

  llvm::SmallVector<RowOp, 0> ops;
  /// The allocations that only the group uses, and the elements in a row of each.
  llvm::MapVector<mlir::Value, Index> temporaries;
};

/// Disjoint groups among the operations of `block`. Their indices belong to `b`.
std::vector<RowGroup> findRowGroups(LoopBuilder &b, mlir::Block &block);

} // namespace ferrule
