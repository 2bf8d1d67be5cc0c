// What several passes ask of loops and branches, or do to them.
#pragma once

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace ferrule {

/// Replaces `branch` with its `then` side, or else with the other.
inline void replaceWithSide(mlir::scf::IfOp branch, bool isThen) {
  if (mlir::Block *side = isThen ? branch.thenBlock() : branch.elseBlock()) {
    branch->replaceAllUsesWith(side->getTerminator()->getOperands());
    side->getTerminator()->erase();
    branch->getBlock()->getOperations().splice(branch->getIterator(), side->getOperations());
  }
  branch.erase();
}

/// How often `loop` runs, if its bounds and step are constants.
inline std::optional<int64_t> constantTrips(mlir::scf::ForOp loop) {
  std::optional<int64_t> first = mlir::getConstantIntValue(loop.getLowerBound());
  std::optional<int64_t> end = mlir::getConstantIntValue(loop.getUpperBound());
  std::optional<int64_t> step = mlir::getConstantIntValue(loop.getStep());
  int64_t length = 0;
  if (!first || !end || !step || *step <= 0 || loop.getUnsignedCmp() ||
      llvm::SubOverflow(*end, *first, length))
    return std::nullopt;
  return llvm::divideCeilSigned(std::max<int64_t>(length, 0), *step);
}

/// The operations in `op`, itself included, that become statements of C.
inline int64_t countStatements(mlir::Operation *op) {
  int64_t count = 0;
  op->walk([&](mlir::Operation *inner) {
    count += !inner->hasTrait<mlir::OpTrait::ConstantLike>() &&
             !inner->hasTrait<mlir::OpTrait::IsTerminator>();
  });
  return count;
}

} // namespace ferrule
