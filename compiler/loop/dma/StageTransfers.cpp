#include "loop/dma/Passes.h"
#include "loop/dma/Transfers.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_STAGETRANSFERSPASS
#include "loop/dma/Passes.h.inc"

namespace {

LogicalResult stage(Operation *op, int64_t number) {
  if (number < 0 || number >= op->getNumOperands() ||
      !isa<MemRefType>(op->getOperand(number).getType()))
    return op->emitOpError("has no buffer to stage as operand ") << number;
  LoopBuilder b(op);
  View source = View::of(b, op->getOperand(number));
  if (!spanOf(source))
    return op->emitOpError("cannot stage an operand of symbolic size");
  op->setOperand(number, fetch(b, source, Target::of(op).fastMemory).materialize(b));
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
