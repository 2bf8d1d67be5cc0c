#include "ir/Constants.h"
#include "loop/dma/Passes.h"
#include "loop/dma/Transfers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_OPENSTREAMSPASS
#include "loop/dma/Passes.h.inc"

namespace {

/// A shorter run is over before an engine has made up for being started.
constexpr int64_t kLeastStreamedBytes = 512;

bool isWrittenIn(scf::ForOp loop, Value buffer) {
  return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
    return loop->isAncestor(user) && !isa<loop::LoadOp, memref::LoadOp>(user);
  });
}

/// Gives `load` to `engine`, if the iterations read one whole vector after another.
bool stream(scf::ForOp loop, loop::LoadOp load, int64_t trips, int64_t engine) {
  Value buffer = load.getBuffer();
  int64_t lanes = load.getType().getNumElements();
  if (load.getStride() != 1 || getConstantIntValue(load.getCount()) != lanes ||
      trips * lanes * elementBytes(getElementTypeOrSelf(buffer)) < kLeastStreamedBytes ||
      !loop.isDefinedOutsideOfLoop(buffer) || buffer.getDefiningOp<memref::AllocaOp>() ||
      isWrittenIn(loop, buffer))
    return false;
  LoopBuilder b(loop);
  b.setLoc(load.getLoc());
  Index counter = b.index(loop.getInductionVar()), offset = b.index(load.getOffset());
  Index first = offset.replace(counter, b.index(loop.getLowerBound()));
  if (!equals(offset.replace(counter, counter + b.index(loop.getStep())) - offset, lanes) ||
      !llvm::all_of(b.operandsOf(first), [&](Value v) { return loop.isDefinedOutsideOfLoop(v); }))
    return false;
  loop::StreamOpenOp::create(b, engine, buffer, b.value(first), trips * lanes, load.getType(),
                             load.getIsUnsigned());
  load.setEngine(engine);
  b.setInsertionPointAfter(loop);
  loop::StreamCloseOp::create(b, engine);
  return true;
}

struct OpenStreams : impl::OpenStreamsPassBase<OpenStreams> {
  void runOnOperation() override {
    int64_t engines = Target::of(getOperation()).vector.streamEngines;
    getOperation().walk([&](scf::ForOp loop) {
      std::optional<APInt> trips = loop.getStaticTripCount();
      auto isPlain = [](Operation &op) {
        return op.getNumRegions() == 0 && !isa<func::CallOp>(op);
      };
      if (!trips || !loop.getInductionVar().getType().isIndex() ||
          !llvm::all_of(*loop.getBody(), isPlain))
        return;
      int64_t used = 0;
      for (auto load : loop.getOps<loop::LoadOp>())
        if (used < engines && stream(loop, load, trips->getSExtValue(), used))
          ++used;
    });
  }
};

} // namespace
} // namespace ferrule
