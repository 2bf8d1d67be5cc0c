#include "loop/dma/Transfers.h"

#include "ir/LibraryCall.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {

std::optional<int64_t> spanOf(const View &view) {
  Index span = getAffineConstantExpr(1, view.root.getContext());
  for (auto [size, stride] : llvm::zip(view.sizes, view.strides))
    span = span + (size - 1) * stride;
  return constantOf(span);
}

int64_t fastMemoryGuard(ModuleOp module, const FastMemory &memory) {
  int64_t guard = 0;
  module.walk([&](Operation *op) {
    if (std::optional<LibraryCall> call = LibraryCall::of(op))
      guard = std::max(guard, call->guardBytes);
  });
  return static_cast<int64_t>(llvm::alignTo(guard, memory.lineBytes));
}

} // namespace ferrule
