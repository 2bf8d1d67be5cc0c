#include "analysis/Decisions.h"
#include "loop/dma/Passes.h"
#include "loop/dma/Transfers.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_PIPELINETRANSFERSPASS
#include "loop/dma/Passes.h.inc"

namespace {

void pipeline(scf::ForOp tiles) {
  auto starts = llvm::to_vector(tiles.getOps<loop::DmaStartOp>());
  std::optional<int64_t> count = getConstantIntValue(tiles.getUpperBound());
  if (starts.size() != 1 || !isa<loop::DmaWaitOp>(starts[0]->getNextNode()) || !count ||
      *count < 2 || !isZeroInteger(tiles.getLowerBound()) || !isOneInteger(tiles.getStep()))
    return;
  Operation *start = starts[0];
  Block &body = *tiles.getBody();
  // What computes the transfer's addresses, and then the transfer.
  auto transfer = llvm::make_range(body.begin(), std::next(start->getIterator()));
  if (!llvm::all_of(transfer, [&](Operation &op) { return &op == start || isPure(&op); }))
    return;

  noteDecision(tiles.getLoc(),
               llvm::formatv("overlaps {0} of its {1} DMA transfers with the tile before",
                             *count - 1, *count));
  LoopBuilder b(tiles);
  auto repeat = [&](auto ops, Index tile, Operation *except = nullptr) {
    IRMapping mapping;
    mapping.map(tiles.getInductionVar(), b.value(tile));
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(ops)))
      if (op != except)
        b.clone(*op, mapping);
  };
  repeat(transfer, b.constant(0));
  tiles.setUpperBound(b.value(b.constant(*count - 1)));
  b.setInsertionPointAfter(tiles);
  repeat(body.without_terminator(), b.constant(*count - 1), /*except=*/start);
  b.setInsertionPointAfter(start->getNextNode());
  repeat(transfer, b.index(tiles.getInductionVar()) + 1);
  start->erase();
}

struct PipelineTransfers : impl::PipelineTransfersPassBase<PipelineTransfers> {
  void runOnOperation() override {
    SmallVector<scf::ForOp> loops;
    getOperation().walk([&](scf::ForOp tiles) {
      if (mark::kDoubleBuffered.takeFrom(tiles))
        loops.push_back(tiles);
    });
    llvm::for_each(loops, pipeline);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
