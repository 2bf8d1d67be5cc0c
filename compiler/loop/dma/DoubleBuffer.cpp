#include "analysis/Decisions.h"
#include "ir/Constants.h"
#include "loop/dma/Passes.h"
#include "loop/dma/Transfers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_DOUBLEBUFFERPASS
#include "loop/dma/Passes.h.inc"

namespace {

void doubleBuffer(scf::ForOp tiles, const FastMemory &memory) {
  auto transfers = llvm::to_vector(tiles.getOps<loop::DmaStartOp>());
  if (transfers.size() != 1)
    return;
  auto buffer = loop::underlyingBuffer(transfers[0].getTarget()).getDefiningOp<memref::AllocOp>();
  auto isViewInLoop = [&](Operation *op) { return isa<loop::ViewOp>(op) && tiles->isAncestor(op); };
  if (!buffer || !buffer.getType().hasStaticShape() ||
      !llvm::all_of(buffer->getUsers(), isViewInLoop))
    return;

  // Each copy starts a line, since a transfer invalidates whole lines of the cache.
  Type element = buffer.getType().getElementType();
  int64_t line = std::max<int64_t>(1, memory.lineBytes / elementBytes(element));
  auto slot = static_cast<int64_t>(llvm::alignTo(buffer.getType().getNumElements(), line));
  buffer.getResult().setType(MemRefType::get({2 * slot}, element));
  for (Operation *user : buffer->getUsers()) {
    auto view = cast<loop::ViewOp>(user);
    LoopBuilder b(view);
    Index turn = b.index(tiles.getInductionVar()) % 2;
    view.getOffsetMutable().assign(b.value(b.index(view.getOffset()) + turn * slot));
  }
  noteDecision(tiles.getLoc(), llvm::formatv("alternates between two {0} buffers of {1} bytes",
                                             memory.name, slot * elementBytes(element)));
  mark::kDoubleBuffered.set(tiles);
}

struct DoubleBuffer : impl::DoubleBufferPassBase<DoubleBuffer> {
  void runOnOperation() override {
    FastMemory memory = Target::of(getOperation()).fastMemory;
    getOperation().walk([&](scf::ForOp tiles) {
      if (mark::kStream.takeFrom(tiles))
        doubleBuffer(tiles, memory);
    });
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
