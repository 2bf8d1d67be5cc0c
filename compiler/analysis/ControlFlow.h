// The branches and loops of a model, as opposed to those inside a layer.
//
// They are `scf.if`, `scf.for` and `scf.while` with the attribute `ferrule.control`. On tensors
// they yield only tensors, a loop's keep their shapes, and an `scf.while` forwards its arguments.
// On buffers they yield nothing. They stay in the entry function, and their bodies hold layers.
#pragma once

#include "ir/Marks.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace ferrule {

inline bool isControlFlow(mlir::Operation *op) { return mark::kControl.isOn(op); }

/// The function's body and the bodies of its control flow, each before those that it holds.
llvm::SmallVector<mlir::Block *> layerBlocks(mlir::func::FuncOp entry);

/// The operations of those blocks in program order, with control flow replaced by its contents.
llvm::SmallVector<mlir::Operation *> stepsOf(mlir::func::FuncOp entry);

template <typename Op> llvm::SmallVector<Op> stepsOf(mlir::func::FuncOp entry) {
  llvm::SmallVector<Op> found;
  for (mlir::Operation *step : stepsOf(entry))
    if (auto op = mlir::dyn_cast<Op>(step))
      found.push_back(op);
  return found;
}

/// Numbers the steps, for planners of memory.
class Timeline {
public:
  explicit Timeline(mlir::func::FuncOp entry);

  [[nodiscard]] llvm::ArrayRef<mlir::Operation *> steps() const { return order; }

  /// The first and last step during which a use in `step` keeps the buffer of `declaration` live.
  /// A buffer from outside a loop lives through all of it, for the next iteration's sake.
  [[nodiscard]] std::pair<int64_t, int64_t> span(mlir::Operation *step,
                                                 mlir::Operation *declaration) const;

private:
  llvm::SmallVector<mlir::Operation *> order;
  llvm::DenseMap<mlir::Operation *, std::pair<int64_t, int64_t>> spans;
};

} // namespace ferrule
