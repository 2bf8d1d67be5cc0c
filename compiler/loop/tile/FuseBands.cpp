#include "analysis/ControlFlow.h"
#include "analysis/Signature.h"
#include "ir/Constants.h"
#include "loop/support/CostModel.h"
#include "loop/support/LoopBuilder.h"
#include "loop/tile/Passes.h"
#include "loop/tile/RowLoop.h"
#include "target/Target.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FUSEBANDSPASS
#include "loop/tile/Passes.h.inc"

namespace {

/// A thinner strip would spend too much of its time on the rows that it shares.
constexpr int64_t kLeastStripRows = 7;

int64_t bytesOf(Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  return type.getNumElements() * elementBytes(type.getElementType());
}

nn::ConvOp convOf(const RowLayer &layer) { return dyn_cast<nn::ConvOp>(layer.stages.back().op); }

bool isDepthwise(const RowLayer &layer) {
  return convOf(layer).getGroups() > 1 && convOf(layer).getWeights().getType().getDimSize(1) == 1;
}

bool isUsedOnlyIn(Value buffer, ArrayRef<Operation *> users) {
  return llvm::all_of(buffer.getUsers(), [&](Operation *user) {
    if (isa<ViewLikeOpInterface>(user))
      return isUsedOnlyIn(user->getResult(0), users);
    return llvm::any_of(users, [&](Operation *allowed) { return allowed->isAncestor(user); });
  });
}

/// Whether nothing but `reader` needs the result of `stage`.
bool isOnlyFor(const RowStage &stage, const RowLayer &reader) {
  Value root = stage.write.root;
  return root.getDefiningOp<memref::AllocOp>() && isUsedOnlyIn(root, {stage.op, reader.scope});
}

/// A layer that ends in a convolution with little arithmetic for its memory traffic.
std::optional<RowLayer> asLightLayer(Operation *op) {
  std::optional<RowLayer> layer = RowLayer::of(op);
  if (!layer || !convOf(*layer) ||
      !llvm::all_of(ArrayRef(layer->stages).drop_back(),
                    [&](const RowStage &stage) { return isOnlyFor(stage, *layer); }))
    return std::nullopt;
  const ImageAccess &input = layer->stages.back().reads.front();
  return isDepthwise(*layer) || input.reach == 1 || input.step > 1 ? layer : std::nullopt;
}

bool continues(const RowLayer &previous, const RowLayer &next) {
  const ImageAccess &input = next.stages.back().reads.front();
  return input.root == previous.stages.back().write.root && input.reach >= input.step &&
         isOnlyFor(previous.stages.back(), next) && RowSchedule::of({&previous, &next});
}

/// The bytes of one thread's windows, or null if one would be mostly rows that only slide.
std::optional<int64_t> footprintOf(const RowSchedule &schedule) {
  int64_t bytes = 0;
  for (auto [root, window] : schedule.windows) {
    if (window.height > 2 * schedule.bandOf(window.pace))
      return std::nullopt;
    bytes += window.height * window.rowLength * elementBytes(getElementTypeOrSelf(root));
  }
  return bytes;
}

/// Takes the tallest band whose windows fit in half of L2.
void fuse(ArrayRef<RowLayer> chain, const Target &target) {
  if (chain.size() < 2 || llvm::none_of(chain, isDepthwise))
    return;
  auto layers = llvm::to_vector(llvm::make_pointer_range(chain));
  int64_t rows = chain.back().stages.back().rows;
  for (int64_t band = rows / 2; band > 0; --band) {
    std::optional<RowSchedule> schedule = RowSchedule::of(layers, band);
    std::optional<int64_t> bytes = schedule ? footprintOf(*schedule) : std::nullopt;
    if (bytes && *bytes <= target.memory.l2Bytes / 2) {
      emitRowLoop(layers, *schedule, llvm::to_vector(schedule->windows.keys()),
                  scratchSlots(target, rows / kLeastStripRows));
      return;
    }
  }
  // A long chain may fit in two parts.
  fuse(chain.take_front(chain.size() / 2), target);
  fuse(chain.drop_front(chain.size() / 2), target);
}

struct FuseBands : impl::FuseBandsPassBase<FuseBands> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry)
      return;
    Target target = Target::of(entry);
    int64_t l2 = target.memory.l2Bytes;
    std::vector<std::vector<RowLayer>> chains(1);
    int64_t weights = 0;
    SmallVector<Operation *> steps = stepsOf(entry);
    Block *block = nullptr;
    for (Operation &op : llvm::make_pointee_range(steps)) {
      if (std::exchange(block, op.getBlock()) != op.getBlock())
        chains.emplace_back();
      if (isMemoryEffectFree(&op) || isa<memref::AllocOp>(op))
        continue;
      std::optional<RowLayer> layer = asLightLayer(&op);
      int64_t ownWeights = layer ? bytesOf(convOf(*layer).getWeights()) : 0;
      // Every band reads all the chain's weights, so they must stay in the cache too.
      weights += ownWeights;
      if (!layer || chains.back().empty() || bytesOf(convOf(*layer).getInput()) <= l2 / 2 ||
          weights > l2 / 4 || !continues(chains.back().back(), *layer)) {
        chains.emplace_back();
        weights = ownWeights;
      }
      if (layer)
        chains.back().push_back(*layer);
    }
    for (ArrayRef<RowLayer> chain : chains)
      fuse(chain, target);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
