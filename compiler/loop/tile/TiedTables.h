// Lets a gather read its table from the packed weights of a matmul that has the same numbers, as
// the embedding of a language model and its output layer do.
#pragma once

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/MapVector.h"

namespace ferrule {

class TiedTables {
public:
  /// Finds the constant matrices that single elements are loaded from.
  explicit TiedTables(mlir::ModuleOp module);

  /// Notes that the constant `panels`, which may be null, holds the `weights` of a matmul.
  void offer(mlir::Value weights, mlir::Value panels);
  /// Redirects the loads from each table that some offer has matched.
  void readFromPanels();

private:
  struct Table {
    llvm::SmallVector<mlir::memref::LoadOp> loads;
    mlir::memref::GetGlobalOp panels;
    bool isTransposed = false;
  };
  llvm::MapVector<mlir::StringAttr, Table> tables;
};

} // namespace ferrule
