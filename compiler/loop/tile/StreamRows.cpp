#include "analysis/Decisions.h"
#include "analysis/Signature.h"
#include "ir/Constants.h"
#include "loop/support/LoopBuilder.h"
#include "loop/tile/Passes.h"
#include "loop/tile/RowLoop.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_STREAMROWSPASS
#include "loop/tile/Passes.h.inc"

namespace {

constexpr int64_t kArenaAlignment = 64;
/// Each stage of a loop runs further ahead than the next, so a longer one seldom saves more.
constexpr size_t kMostStreamedLayers = 24;
/// Running a stage row by row costs about as much as copying this many bytes for each row.
constexpr int64_t kRowOverheadBytes = 256;

int64_t arenaBytes(int64_t elements, Value buffer) {
  return static_cast<int64_t>(
      llvm::alignTo(elements * elementBytes(getElementTypeOrSelf(buffer)), kArenaAlignment));
}

int64_t elementsOf(Value buffer) { return cast<MemRefType>(buffer.getType()).getNumElements(); }

/// A way to run the steps from `begin` up to `end`.
struct StreamedRun {
  size_t begin, end;
  /// Null for one step that stays as it is.
  std::optional<RowSchedule> schedule;
  SmallVector<Value> shrunk;
  /// Bytes of the arena that are live meanwhile, and the extra work as bytes copied.
  int64_t peak = 0, cost = 0;
};

class StreamPlanner {
public:
  explicit StreamPlanner(func::FuncOp entry) : entry(entry) {}

  /// False if a buffer's size varies.
  bool findLifetimes() {
    for (Operation &op : entry.front()) {
      if (isMemoryEffectFree(&op) || isa<memref::AllocOp>(op))
        continue;
      layers.push_back(RowLayer::of(&op));
      op.walk([&](Operation *nested) {
        for (Value operand : nested->getOperands())
          if (isa<MemRefType>(operand.getType()))
            noteUse(loop::underlyingBuffer(operand), layers.size() - 1);
      });
    }
    if (llvm::any_of(lifetimes.keys(),
                     [](Value root) { return !cast<MemRefType>(root.getType()).hasStaticShape(); }))
      return false;
    startedBefore.assign(layers.size() + 1, 0);
    endedBefore = startedBefore;
    for (auto [root, life] : lifetimes) {
      int64_t bytes = isa<BlockArgument>(root) ? 0 : arenaBytes(elementsOf(root), root);
      startedBefore[life.first + 1] += bytes;
      endedBefore[life.last + 1] += bytes;
    }
    std::partial_sum(startedBefore.begin(), startedBefore.end(), startedBefore.begin());
    std::partial_sum(endedBefore.begin(), endedBefore.end(), endedBefore.begin());
    return true;
  }

  /// What is left for the arena of the memory that an interpreter needs. That stores no padding,
  /// and keeps the inputs and outputs with the other tensors.
  int64_t interpreterArena() {
    DenseMap<Value, int64_t> unpadded;
    for (const std::optional<RowLayer> &layer : layers)
      for (const RowStage &stage : layer ? ArrayRef(layer->stages) : ArrayRef<RowStage>())
        unpadded[stage.write.root] +=
            &stage == &layer->stages.back() ? llvm::product_of(stage.write.sizes) : 0;
    SmallVector<int64_t> changes(layers.size() + 1);
    int64_t outside = 0;
    for (auto [root, life] : lifetimes) {
      int64_t bytes = arenaBytes(unpadded.lookup_or(root, elementsOf(root)), root);
      changes[life.first] += bytes;
      changes[life.last + 1] -= bytes;
      outside += isa<BlockArgument>(root) ? bytes : 0;
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    return *llvm::max_element(changes) - outside;
  }

  /// The cheapest runs whose peaks are within `limit`, or else within the least that any are.
  void streamWithin(int64_t limit) {
    std::vector<StreamedRun> runs;
    for (size_t end = 1; end <= layers.size(); ++end)
      addRunsUpTo(end, runs);
    SmallVector<int64_t> least(layers.size() + 1, INT64_MAX);
    least[0] = 0;
    for (const StreamedRun &run : runs)
      least[run.end] = std::min(least[run.end], std::max(least[run.begin], run.peak));
    limit = std::max(limit, least.back());

    SmallVector<int64_t> costs(layers.size() + 1, INT64_MAX);
    SmallVector<const StreamedRun *> lastRun(costs.size());
    costs[0] = 0;
    for (const StreamedRun &run : runs) {
      if (run.peak > limit || !(run.begin == 0 || lastRun[run.begin]) ||
          costs[run.begin] + run.cost >= costs[run.end])
        continue;
      costs[run.end] = costs[run.begin] + run.cost;
      lastRun[run.end] = &run;
    }
    for (const StreamedRun *run = lastRun.back(); run; run = lastRun[run->begin]) {
      if (!run->schedule)
        continue;
      noteDecision(layers[run->begin]->scope.getLoc(),
                   llvm::formatv("runs {0} operations a few rows at a time, in {1} bytes of the "
                                 "arena instead of {2}",
                                 run->schedule->stages.size(), run->peak, unstreamedPeak(*run)));
      emitRowLoop(layersOf(run->begin, run->end), *run->schedule, run->shrunk);
    }
  }

private:
  struct Lifetime {
    size_t first, last;
  };

  void noteUse(Value root, size_t step) {
    if (root.getParentBlock() == &entry.front() && !root.getDefiningOp<memref::GetGlobalOp>())
      lifetimes.insert({root, {step, step}}).first->second.last = step;
  }

  [[nodiscard]] int64_t liveBytes(size_t begin, size_t end) const {
    return startedBefore[end] - endedBefore[begin];
  }

  [[nodiscard]] int64_t unstreamedPeak(const StreamedRun &run) const {
    int64_t peak = 0;
    for (size_t step = run.begin; step < run.end; ++step)
      peak = std::max(peak, liveBytes(step, step + 1));
    return peak;
  }

  SmallVector<const RowLayer *> layersOf(size_t begin, size_t end) {
    return llvm::map_to_vector(llvm::seq(begin, end),
                               [&](size_t step) -> const RowLayer * { return &*layers[step]; });
  }

  void addRunsUpTo(size_t end, std::vector<StreamedRun> &runs) {
    runs.push_back({.begin = end - 1, .end = end, .peak = liveBytes(end - 1, end)});
    for (size_t count = 1; count <= std::min<size_t>(end, kMostStreamedLayers); ++count) {
      size_t begin = end - count;
      if (!layers[begin])
        break;
      StreamedRun run{begin, end, RowSchedule::of(layersOf(begin, end))};
      if (!run.schedule)
        continue;
      weigh(run);
      if (run.peak < unstreamedPeak(run))
        runs.push_back(std::move(run));
    }
  }

  void weigh(StreamedRun &run) {
    const RowSchedule &schedule = *run.schedule;
    run.peak = liveBytes(run.begin, run.end);
    for (auto [root, window] : schedule.windows) {
      Lifetime life = lifetimes.lookup(root);
      int64_t elements = window.height * window.rowLength;
      if (isa<BlockArgument>(root) || life.first < run.begin || life.last >= run.end ||
          elements >= elementsOf(root))
        continue;
      run.shrunk.push_back(root);
      run.peak += arenaBytes(elements, root) - arenaBytes(elementsOf(root), root);
      run.cost += arenaBytes(elementsOf(root), root) * (window.height - 1);
    }
    for (const RowStage *stage : schedule.stages) {
      run.cost += stage->rows * kRowOverheadBytes;
      if (stage->sumsImage)
        run.peak += static_cast<int64_t>(
            llvm::alignTo(stage->write.sizes[3] * sizeof(int32_t), kArenaAlignment));
    }
  }

  func::FuncOp entry;
  /// For each step of the entry function; null for one that cannot run by rows.
  std::vector<std::optional<RowLayer>> layers;
  /// Of the arguments, and of the buffers in the arena.
  llvm::MapVector<Value, Lifetime> lifetimes;
  /// By step, the bytes of the arena's buffers whose first use, and whose last, is before it.
  SmallVector<int64_t> startedBefore, endedBefore;
};

struct StreamRows : impl::StreamRowsPassBase<StreamRows> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry)
      return;
    StreamPlanner planner(entry);
    if (!planner.findLifetimes())
      return;
    planner.streamWithin(arena >= 0 ? arena : planner.interpreterArena());
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
