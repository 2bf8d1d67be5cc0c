#include "analysis/Decisions.h"
#include "ir/Constants.h"
#include "loop/dma/Passes.h"
#include "loop/dma/Transfers.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_STAGETRANSFERSPASS
#include "loop/dma/Passes.h.inc"

namespace {

/// A transfer is contiguous, so it takes the gaps of a strided operand along, and the strides stay.
LogicalResult stage(Operation *op, int64_t number) {
  if (number < 0 || number >= op->getNumOperands() ||
      !isa<MemRefType>(op->getOperand(number).getType()))
    return op->emitOpError("has no buffer to stage as operand ") << number;
  LoopBuilder b(op);
  View source = View::of(b, op->getOperand(number));
  std::optional<int64_t> span = spanOf(source);
  if (!span)
    return op->emitOpError("cannot stage an operand of symbolic size");
  Value buffer = allocateForLayer(b, "staged", source.elementType(), *span);
  mark::kFast.set(buffer.getDefiningOp());

  Value from =
      View{source.root, source.offset, {b.constant(*span)}, {b.constant(1)}}.materialize(b);
  loop::DmaStartOp::create(b, from, View::dense(b, buffer, b.constant(*span)).materialize(b));
  loop::DmaWaitOp::create(b);
  noteDecision(op->getLoc(), llvm::formatv("fetches {0} bytes into {1} with each DMA transfer",
                                           *span * elementBytes(source.elementType()),
                                           Target::of(op).fastMemory.name));
  op->setOperand(number, View{buffer, b.constant(0), source.sizes, source.strides}.materialize(b));
  return success();
}

struct StageTransfers : impl::StageTransfersPassBase<StageTransfers> {
  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      IntegerAttr number = mark::kStage.takeFrom(op);
      if (number && failed(stage(op, number.getInt())))
        signalPassFailure();
    });
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
