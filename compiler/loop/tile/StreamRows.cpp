#include "analysis/Decisions.h"
#include "analysis/Signature.h"
#include "analysis/Sources.h"
#include "ir/StorageMarks.h"
#include "loop/support/LoopBuilder.h"
#include "loop/tile/Passes.h"
#include "loop/tile/RowLoop.h"
#include "loop/tile/StreamedRun.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_STREAMROWSPASS
#include "loop/tile/Passes.h.inc"

namespace {

/// The plans to place in a search. The arena can exceed the bytes that are live, by its gaps.
constexpr int kMostPlacements = 16;

class StreamPlanner {
public:
  explicit StreamPlanner(const StreamedSteps &steps) : steps(steps), runs(steps.allRuns()) {
    SmallVector<int64_t> least(steps.size() + 1, INT64_MAX);
    least[0] = 0;
    for (const StreamedRun &run : runs)
      least[run.end] = std::min(least[run.end], std::max(least[run.begin], run.peak));
    leastPeak = least.back();
  }

  /// The cheapest plan whose arena is within `limit`, or else the one with the smallest.
  [[nodiscard]] StreamPlan within(int64_t limit) const {
    for (const StreamPlan &plan : plansFrom(limit))
      if (steps.arenaOf(plan) <= limit)
        return plan;
    StreamPlan tightest = cheapest(leastPeak);
    SmallVector<StreamPlan> plans = plansFrom(steps.arenaOf(tightest));
    plans.push_back(tightest);
    auto sizes = llvm::map_to_vector(plans, [&](auto &plan) { return steps.arenaOf(plan); });
    return plans[llvm::min_element(sizes) - sizes.begin()];
  }

private:
  /// Of the plans that never have more than `peak` bytes live.
  [[nodiscard]] StreamPlan cheapest(int64_t peak) const {
    SmallVector<int64_t> costs(steps.size() + 1, INT64_MAX);
    SmallVector<const StreamedRun *> lastRun(costs.size());
    costs[0] = 0;
    for (const StreamedRun &run : runs) {
      if (run.peak > peak || !(run.begin == 0 || lastRun[run.begin]) ||
          costs[run.begin] + run.cost >= costs[run.end])
        continue;
      costs[run.end] = costs[run.begin] + run.cost;
      lastRun[run.end] = &run;
    }
    StreamPlan plan;
    for (const StreamedRun *run = lastRun.back(); run; run = lastRun[run->begin])
      plan.push_back(run);
    std::ranges::reverse(plan);
    return plan;
  }

  /// The cheapest within `peak`, and then each time the cheapest with a lower peak than the last.
  [[nodiscard]] SmallVector<StreamPlan> plansFrom(int64_t peak) const {
    SmallVector<StreamPlan> plans;
    while (peak >= leastPeak && plans.size() < kMostPlacements) {
      plans.push_back(cheapest(peak));
      peak = (*std::ranges::max_element(plans.back(), {}, &StreamedRun::peak))->peak - 1;
    }
    return plans;
  }

  const StreamedSteps &steps;
  std::vector<StreamedRun> runs;
  int64_t leastPeak = 0;
};

bool fitsAsItIs(const StreamedSteps &steps, int64_t limit) {
  auto runs = llvm::map_to_vector<0>(llvm::seq(steps.size()),
                                     [&](size_t step) { return steps.plainRun(step); });
  return steps.arenaOf(llvm::to_vector_of<const StreamedRun *>(llvm::make_pointer_range(runs))) <=
         limit;
}

void emitLoopOf(const StreamedRun &run, const StreamedSteps &steps) {
  noteDecision(steps.step(run.begin)->getLoc(),
               llvm::formatv("runs {0} operations a few rows at a time{1}, in {2} bytes of the "
                             "arena instead of {3}",
                             run.schedule->stages.size(), run.overwrite ? " and in place" : "",
                             run.peak, steps.plainPeak(run)));
  loop::ScopeOp scope = emitRowLoop(steps.layersOf(run), *run.schedule, run.shrunk);
  if (!run.overwrite)
    return;
  Builder builder(scope);
  auto number = static_cast<int64_t>(run.begin);
  mark::kInPlace.set(scope);
  mark::kOverwritten.set(run.overwrite->source.getDefiningOp(), builder.getI64IntegerAttr(number));
  mark::kOverwrites.set(run.overwrite->result.getDefiningOp(),
                        builder.getDenseI64ArrayAttr({number, *run.overwrite->lead}));
}

void mergeBuffers(const Overwrite &overwrite, Location layer) {
  noteDecision(layer, "writes its result in the place of an operand");
  Operation *result = overwrite.result.getDefiningOp();
  Operation *source = overwrite.source.getDefiningOp();
  if (IntegerAttr number = mark::kOverwritten.of(result))
    mark::kOverwritten.set(source, number);
  source->setLoc(fuseSources({source->getLoc(), result->getLoc()}));
  // Views of the result may be made before the operand is allocated.
  if (result->isBeforeInBlock(source))
    source->moveBefore(result);
  result->replaceAllUsesWith(source);
}

struct StreamRows : impl::StreamRowsPassBase<StreamRows> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    std::optional<StreamedSteps> steps = entry ? StreamedSteps::of(entry) : std::nullopt;
    if (!steps || (arena > 0 && fitsAsItIs(*steps, arena)))
      return;
    StreamPlanner planner(*steps);
    StreamPlan plan = planner.within(arena >= 0 ? arena : steps->interpreterArena());
    for (const StreamedRun *run : plan)
      if (run->schedule)
        emitLoopOf(*run, *steps);
    // Last first, since a result may be the next one's operand.
    for (const StreamedRun *run : llvm::reverse(plan))
      if (!run->schedule && run->overwrite)
        mergeBuffers(*run->overwrite, steps->step(run->begin)->getLoc());
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
