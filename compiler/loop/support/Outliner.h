// Moves regions into functions of their own, and merges equal ones.
#pragma once

#include "ir/Loop.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringMap.h"

namespace ferrule {

class Outliner {
public:
  /// Moves each reference to a global up to its function's body, so that only the entry function
  /// needs to know where weights lie.
  explicit Outliner(mlir::ModuleOp module);

  /// Replaces `scope` with a call.
  void outline(loop::ScopeOp scope);
  /// Replaces `ranges` with a launch.
  void outline(loop::RangesOp ranges);
  /// After the last `outline`, and before the functions change: makes each operation of a shared
  /// function stand for the sources of all its callers.
  void mergeSources();

private:
  /// Adds `function` to the module ahead of its caller, or gives an equal one that is there.
  mlir::func::FuncOp declare(mlir::func::FuncOp function, mlir::Operation *site, bool share);

  mlir::SymbolTable symbols;
  llvm::StringMap<mlir::func::FuncOp> shared;
  /// For a shared function, the locations of the operations of each one that it replaced.
  llvm::DenseMap<mlir::Operation *, std::vector<llvm::SmallVector<mlir::Location>>> sharedSources;
};

} // namespace ferrule
