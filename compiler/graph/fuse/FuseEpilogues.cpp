#include "graph/fuse/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/LayerTag.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FUSEEPILOGUESPASS
#include "graph/fuse/Passes.h.inc"

namespace {

/// Puts `op` after everything that `user` reads. It moves only if it must, since that keeps its
/// input alive for longer.
void placeAfterOperands(Operation *op, linalg::GenericOp user) {
  SetVector<Value> needed(llvm::from_range, user.getInputs());
  getUsedValuesDefinedAbove(user.getRegion(), needed);
  for (Value value : needed) {
    Operation *producer = value.getDefiningOp();
    if (!producer || producer->getBlock() != op->getBlock() || !op->isBeforeInBlock(producer))
      continue;
    if (isa<arith::ConstantOp>(producer))
      producer->moveBefore(op);
    else
      op->moveBefore(user);
  }
}

void fuseIntoProducer(linalg::GenericOp user) {
  OpOperand *input = epilogueInput(user, /*throughChain=*/false);
  if (!input)
    return;
  Value stored = input->get();
  auto op = stored.getDefiningOp<nn::AccumulatingOpInterface>();
  placeAfterOperands(op, user);

  BodyBuilder body(op.getLoc());
  Value element = body.addAccumulator(op.getAccumulatorType());
  if (!op.getEpilogue().empty()) {
    SmallVector<Value> arguments{element};
    for (auto [extra, map] : llvm::zip(op.getExtras(), op.getExtraMapList()))
      arguments.push_back(body.read(extra, map));
    element = body.inlineBody(op.getEpilogue().front(), arguments);
  }
  Value result = body.inlineGeneric(
      user, body.getMultiDimIdentityMap(user.getNumLoops()),
      [&](OpOperand &use, AffineMap) { return use.get() == stored ? element : Value(); });
  body.finishEpilogue(op, result);
  addSources(op, user.getLoc());
  LayerTag::removeFrom(op);
  replaceLayer(user, stored);
}

struct FuseEpilogues : impl::FuseEpiloguesPassBase<FuseEpilogues> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      if (linalg::GenericOp user = asElementwise(op))
        fuseIntoProducer(user);
    });
  }
};

} // namespace
} // namespace ferrule
