#include "loop/support/LoopBuilder.h"
#include "loop/support/Outliner.h"
#include "loop/threads/DeviceRegions.h"
#include "loop/threads/Passes.h"
#include "target/Target.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_SPLITHOSTDEVICEPASS
#include "loop/threads/Passes.h.inc"

namespace {

/// A thread takes a range of the loop's iterations, numbered in row-major order.
void convertToRanges(scf::ParallelOp parallel) {
  LoopBuilder b(parallel);
  Indices counts;
  Indices begins = b.indices(getAsOpFoldResult(parallel.getLowerBound()));
  Indices steps = b.indices(getAsOpFoldResult(parallel.getStep()));
  for (auto [end, begin, step] : llvm::zip(parallel.getUpperBound(), begins, steps))
    counts.push_back((b.index(end) - begin).ceilDiv(step));
  ArrayAttr names = mark::kCounterNames.of(parallel);
  auto iteration = [&](Index task) {
    for (auto [axis, variable] : llvm::enumerate(parallel.getInductionVars())) {
      Index position = task.floorDiv(b.product(ArrayRef(counts).drop_front(axis + 1)));
      Index at = begins[axis] + (axis == 0 ? position : position % counts[axis]) * steps[axis];
      StringRef name = names ? cast<StringAttr>(names[axis]).getValue() : "i";
      variable.replaceAllUsesWith(b.value(b.let(name, at)));
    }
    parallel.getBody()->getTerminator()->erase();
    b.getBlock()->getOperations().splice(b.getInsertionPoint(),
                                         parallel.getBody()->getOperations());
  };
  b.shareOut(b.product(counts),
             [&](Index begin, Index end) { b.forLoop("task", begin, end, 1, iteration); });
  parallel.erase();
}

void spliceBefore(Operation *op, Block &body) {
  op->getBlock()->getOperations().splice(op->getIterator(), body.getOperations());
}

/// On the host, a device region is a launch of one iteration.
void convertToRanges(loop::DeviceOp device) {
  LoopBuilder b(device);
  Block *body = loop::RangesOp::create(b, b.value(b.constant(1))).getBody();
  body->getOperations().splice(body->end(), device.getBody()->getOperations());
  device.erase();
}

void runInPlace(Operation *op) {
  if (auto ranges = dyn_cast<loop::RangesOp>(op)) {
    LoopBuilder b(ranges);
    ranges.getBody()->getArgument(0).replaceAllUsesWith(b.value(b.constant(0)));
    ranges.getBody()->getArgument(1).replaceAllUsesWith(ranges.getCount());
  }
  spliceBefore(op, op->getRegion(0).front());
  op->erase();
}

struct SplitHostDevice : impl::SplitHostDevicePassBase<SplitHostDevice> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    WalkResult reductions = module.walk([](Operation *op) -> WalkResult {
      if (reducesAcrossWorkers(op))
        return op->emitOpError("reduces across workers; run lower-thread-allreduce first");
      return success();
    });
    if (reductions.wasInterrupted())
      return signalPassFailure();

    bool hasHost = Target::of(module).platform.hasHost;
    module.walk([](scf::ParallelOp parallel) { convertToRanges(parallel); });
    module.walk([&](Operation *op) {
      if (isDeviceRegion(op) && (!hasHost || runsOnDevice(op)))
        runInPlace(op);
      else if (auto device = dyn_cast<loop::DeviceOp>(op))
        convertToRanges(device);
    });
    Outliner outliner(module);
    SmallVector<loop::RangesOp> regions;
    module.walk([&](loop::RangesOp ranges) { regions.push_back(ranges); });
    for (loop::RangesOp ranges : regions)
      outliner.outline(ranges);
    outliner.mergeSources();

    auto deviceSide = StringAttr::get(&getContext(), kDeviceSide);
    SymbolTable symbols(module);
    module.walk([&](Operation *op) {
      if (auto launch = dyn_cast<loop::LaunchOp>(op))
        mark::kSide.set(symbols.lookup(launch.getTask()), deviceSide);
      else if (!hasHost && isa<func::FuncOp>(op))
        mark::kSide.set(op, deviceSide);
    });
    eraseDeadCode(module);
  }
};

} // namespace
} // namespace ferrule
