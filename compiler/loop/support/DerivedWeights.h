// Remembers the constants that a pass has made from weights, so that layers with the same weights
// share one.
#pragma once

#include "ir/Constants.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <map>

namespace ferrule {

class DerivedWeights {
public:
  /// `recipe` holds every number, besides the bytes of the constant `weights`, that the result
  /// depends on. Null if no such constant has been made.
  mlir::memref::GetGlobalOp find(mlir::Value weights, llvm::ArrayRef<int64_t> recipe) {
    return slot(weights, recipe);
  }

  /// A reference to the constant. `create` gives the first, and is not called again.
  mlir::Value get(LoopBuilder &b, mlir::Value weights, llvm::ArrayRef<int64_t> recipe,
                  llvm::function_ref<mlir::Value()> create) {
    mlir::memref::GetGlobalOp &first = slot(weights, recipe);
    if (!first)
      return first = create().getDefiningOp<mlir::memref::GetGlobalOp>();
    mlir::Operation *reference = b.clone(*first);
    reference->setLoc(b.getLoc());
    return reference->getResult(0);
  }

  /// Null, unless the module is one of several entry points; see `PanelWidths`.
  std::map<uint64_t, int64_t> *sharedWidths = nullptr;

private:
  mlir::memref::GetGlobalOp &slot(mlir::Value weights, llvm::ArrayRef<int64_t> recipe) {
    return made[ConstantData::of(weights)->bytes()][recipe.vec()];
  }

  llvm::DenseMap<llvm::ArrayRef<char>, std::map<std::vector<int64_t>, mlir::memref::GetGlobalOp>>
      made;
};

} // namespace ferrule
