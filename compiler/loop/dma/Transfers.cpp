#include "loop/dma/Transfers.h"

#include "analysis/Decisions.h"
#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "ir/Loop.h"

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

View fetch(LoopBuilder &b, const View &source, const FastMemory &memory) {
  int64_t span = spanOf(source).value_or(0), width = elementBytes(source.elementType());
  Value buffer = allocateForLayer(b, "staged", source.elementType(), span);
  mark::kFast.set(buffer.getDefiningOp());
  // A size that the engine cannot take goes as whole lines, and then the rest.
  int64_t lines = memory.canTransfer(span * width) ? span : span - span % memory.lineBytes;
  for (auto [first, count] : {std::pair(int64_t{0}, lines), std::pair(lines, span - lines)}) {
    if (count == 0)
      continue;
    auto run = [&](Value root, Index offset) {
      return View{root, offset + first, {b.constant(count)}, {b.constant(1)}}.materialize(b);
    };
    Value from = run(source.root, source.offset);
    loop::DmaStartOp::create(b, from, run(buffer, b.constant(0)));
    loop::DmaWaitOp::create(b);
  }
  noteDecision(b.getLoc(), llvm::formatv("fetches {0} bytes into {1} with each DMA transfer",
                                         span * width, memory.name));
  return {buffer, b.constant(0), source.sizes, source.strides};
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
