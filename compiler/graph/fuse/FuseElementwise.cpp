#include "analysis/Sources.h"
#include "graph/fuse/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FUSEELEMENTWISEPASS
#include "graph/fuse/Passes.h.inc"

namespace {

/// Whether reading through `producer` costs no more than reading its result.
bool isFreeToRepeat(linalg::GenericOp producer) {
  return isCopy(producer)
             ? isBroadcast(producer, producer->getOpOperand(0))
             : producer.getBody()->getOperations().size() <= 2 && producer.getNumDpsInputs() == 0;
}

bool shouldFuse(linalg::GenericOp consumer, OpOperand &input) {
  linalg::GenericOp producer = asElementwise(input.get().getDefiningOp());
  if (!producer || producer->getBlock() != consumer->getBlock())
    return false;
  if (isFreeToRepeat(producer))
    return true;
  AffineMap map = consumer.getMatchingIndexingMap(&input);
  bool computesEachOnce =
      soleUser(input.get()) == consumer && !isBroadcast(consumer, input) &&
      llvm::all_of(input.get().getUses(), [&](OpOperand &use) {
        return consumer.isDpsInput(&use) && consumer.getMatchingIndexingMap(&use) == map;
      });
  return computesEachOnce && !epilogueInput(producer, /*throughChain=*/true) &&
         fitInOneBody(producer, consumer);
}

linalg::GenericOp fuse(linalg::GenericOp consumer, linalg::GenericOp producer) {
  OpBuilder builder(consumer);
  // A copy only changes the layout, so the layer is named after the other.
  BodyBuilder body(isCopy(producer) ? fuseSources({consumer.getLoc(), producer.getLoc()})
                                    : fuseSources({producer.getLoc(), consumer.getLoc()}));
  Value result = body.inlineGeneric(
      consumer, builder.getMultiDimIdentityMap(consumer.getNumLoops()),
      [&](OpOperand &input, AffineMap map) {
        return input.get() == producer.getResult(0) ? body.inlineGeneric(producer, map) : Value();
      });
  linalg::GenericOp fused = body.finishGeneric(builder, result, consumer.getResult(0));
  replaceLayer(consumer, fused.getResult(0));
  return fused;
}

void fuseProducers(Operation *op) {
  linalg::GenericOp consumer = asElementwise(op);
  while (consumer) {
    SmallVector<OpOperand *> inputs = consumer.getDpsInputOperands();
    auto *next = llvm::find_if(inputs, [&](OpOperand *use) { return shouldFuse(consumer, *use); });
    if (next == inputs.end())
      return;
    consumer = fuse(consumer, (*next)->get().getDefiningOp<linalg::GenericOp>());
  }
}

struct FuseElementwise : impl::FuseElementwisePassBase<FuseElementwise> {
  void runOnOperation() override { editGraph(getOperation(), fuseProducers); }
};

} // namespace
} // namespace ferrule
