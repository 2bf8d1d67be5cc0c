// Editing a graph without losing its sources, its tags or track of what is dead.
#pragma once

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace ferrule {

mlir::RankedTensorType tensorType(mlir::Value tensor);

/// The blocks that hold layers: function bodies and the regions of control flow, innermost first.
llvm::SmallVector<mlir::Block *> graphBlocks(mlir::ModuleOp module);

/// Visits the live operations of each graph block in order, then erases what is dead. `edit` may
/// erase its operation and earlier ones; what it inserts before its operation is not visited.
void editGraph(mlir::ModuleOp module, llvm::function_ref<void(mlir::Operation *)> edit);

/// Gives the uses and the tag of `op` to `value`, then erases `op` and what only it kept alive.
void replaceLayer(mlir::Operation *op, mlir::Value value);

/// Erases `op` if it is dead, and then its operands' producers likewise. Constants stay for
/// `eraseDeadOps`, which knows whether their bytes are shared.
void eraseIfDead(mlir::Operation *op);
void eraseDeadOps(mlir::ModuleOp module);

/// The only operation that uses `value`, however many times, or null.
mlir::Operation *soleUser(mlir::Value value);

bool isReshape(mlir::Operation *op);

/// Makes `op` stand for the sources in `loc` as well.
void addSources(mlir::Operation *op, mlir::Location loc);

/// Replaces `op` by an existing value that it equals. The layer that computes the value takes over
/// `sources`; for an input, the readers do.
void bypassLayer(mlir::Operation *op, mlir::Value value, mlir::Location sources);

/// Whether two static or dynamic shapes differ only by dimensions of size one.
bool differByUnitDims(llvm::ArrayRef<int64_t> a, llvm::ArrayRef<int64_t> b);

/// `tensor` in another shape, which `differByUnitDims` from its own.
mlir::Value reshapeUnitDims(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value tensor,
                            llvm::ArrayRef<int64_t> shape);

} // namespace ferrule
