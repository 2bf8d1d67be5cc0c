#include "loop/tile/StreamedRun.h"

#include "ir/Constants.h"
#include "ir/StorageMarks.h"
#include "loop/support/ArenaPlacement.h"
#include "loop/support/CostModel.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <map>
#include <numeric>

using namespace mlir;

namespace ferrule {
namespace {

/// Each stage of a loop runs further ahead than the next, so a longer one seldom saves more.
constexpr size_t kMostStreamedLayers = 24;
/// Instructions: to start a row or a copy, and to ask whether a stage is due.
constexpr int64_t kCallCost = 50, kTurnCost = 6;
constexpr int64_t kCopiedPerInstruction = 2;

int64_t arenaBytes(int64_t elements, Value buffer) {
  return static_cast<int64_t>(
      llvm::alignTo(elements * elementBytes(getElementTypeOrSelf(buffer)), kArenaAlignment));
}

int64_t elementsOf(Value buffer) { return cast<MemRefType>(buffer.getType()).getNumElements(); }
int64_t arenaBytes(Value buffer) { return arenaBytes(elementsOf(buffer), buffer); }

/// The bytes of each buffer that the loop of `run` allocates.
SmallVector<int64_t> scratchOf(const StreamedRun &run) {
  auto sizes = llvm::map_to_vector(run.shrunk, [&](Value root) {
    RowWindow window = run.schedule->windows.lookup(root);
    return arenaBytes(window.height * window.rowLength, root);
  });
  if (run.schedule && run.schedule->stages.back()->sumsImage)
    sizes.push_back(static_cast<int64_t>(llvm::alignTo(
        run.schedule->stages.back()->write.sizes[3] * sizeof(int32_t), kArenaAlignment)));
  return sizes;
}

/// A short row leaves more of a convolution's tiles unused than its whole image does.
int64_t rowCostOf(const RowStage &stage, const Target &target, const KernelTable &kernels) {
  int64_t calls = stage.rows * kCallCost;
  auto conv = dyn_cast<nn::ConvOp>(stage.op);
  if (!conv || conv.getGroups() > 1)
    return calls;
  Kernel kernel =
      kernels.forLayer({loop::TileKind::Matmul, getElementTypeOrSelf(conv.getInput()),
                        getElementTypeOrSelf(conv.getWeights()), conv.getAccumulatorType()},
                       /*canPack=*/true);
  ArrayRef<int64_t> weights = conv.getWeights().getType().getShape();
  const ImageAccess &input = stage.reads.front();
  auto cycles = [&](int64_t rows, int64_t columns) {
    int64_t steps =
        weights[2] * llvm::divideCeilSigned(weights[1] * weights[3], kernel.weights.group);
    return chooseTile(target, kernel,
                      {rows, columns, weights[0], steps, /*columnStrideBytes=*/1, true})
        .cycles;
  };
  int64_t columns = stage.write.sizes[2];
  bool isOneRun =
      input.rowLength() * input.step == columns * input.strides[2] * conv.getStrides()[1] &&
      stage.write.rowLength() == columns * stage.write.strides[2];
  double lost = cycles(1, columns) * static_cast<double>(stage.rows) -
                (isOneRun ? cycles(1, stage.rows * columns) : cycles(stage.rows, columns));
  return calls + (std::isfinite(lost) && lost > 0 ? std::llround(lost) : 0);
}

} // namespace

std::optional<StreamedSteps> StreamedSteps::of(func::FuncOp entry) {
  StreamedSteps all;
  all.target = Target::of(entry);
  for (Operation &op : entry.front()) {
    size_t now = all.size();
    if (isa<memref::AllocOp>(op))
      all.lifetimes[op.getResult(0)] = {mark::kHoldsInput.isOn(&op) ? 0 : SIZE_MAX, 0, now};
    if (isMemoryEffectFree(&op) || isa<memref::AllocOp>(op))
      continue;
    all.steps.push_back(&op);
    all.layers.push_back(RowLayer::of(&op));
    op.walk([&](Operation *nested) {
      for (Value operand : nested->getOperands()) {
        Value root = isa<MemRefType>(operand.getType()) ? loop::underlyingBuffer(operand) : Value();
        if (!root || root.getParentBlock() != &entry.front() ||
            root.getDefiningOp<memref::GetGlobalOp>())
          continue;
        Lifetime &life = all.lifetimes.insert({root, {now, now, now}}).first->second;
        life = {std::min(life.first, now), now, life.declared};
      }
    });
  }
  all.lifetimes.remove_if([](const auto &entry) {
    Operation *declaration = entry.first.getDefiningOp();
    return entry.second.first == SIZE_MAX || (declaration && !isa<memref::AllocOp>(declaration));
  });
  if (all.steps.empty() || llvm::any_of(all.lifetimes.keys(), [](Value root) {
        return !cast<MemRefType>(root.getType()).hasStaticShape();
      }))
    return std::nullopt;

  all.startedBefore.assign(all.size() + 1, 0);
  all.endedBefore = all.startedBefore;
  for (auto [root, life] : all.lifetimes) {
    int64_t bytes = isa<BlockArgument>(root) ? 0 : arenaBytes(root);
    all.startedBefore[life.first + 1] += bytes;
    all.endedBefore[life.last + 1] += bytes;
  }
  for (SmallVector<int64_t> *bytes : {&all.startedBefore, &all.endedBefore})
    std::partial_sum(bytes->begin(), bytes->end(), bytes->begin());
  KernelTable kernels(all.target.vector);
  for (const std::optional<RowLayer> &layer : all.layers)
    for (const RowStage &stage : layer ? ArrayRef(layer->stages) : ArrayRef<RowStage>())
      all.rowCosts[stage.op] = rowCostOf(stage, all.target, kernels);
  return all;
}

SmallVector<const RowLayer *> StreamedSteps::layersOf(const StreamedRun &run) const {
  return llvm::map_to_vector(llvm::seq(run.begin, run.end),
                             [&](size_t step) -> const RowLayer * { return &*layers[step]; });
}

StreamedRun StreamedSteps::plainRun(size_t step) const {
  return {.begin = step, .end = step + 1, .peak = liveBytes(step, step + 1)};
}

std::vector<StreamedRun> StreamedSteps::allRuns() const {
  std::vector<StreamedRun> runs;
  for (size_t end = 1; end <= size(); ++end) {
    StreamedRun &whole = runs.emplace_back(plainRun(end - 1));
    chooseOverwrite(whole, elementOverwrites(steps[end - 1], target));
    for (size_t begin = end; begin > 0 && end - begin < kMostStreamedLayers && layers[begin - 1];) {
      StreamedRun run{--begin, end};
      run.schedule = RowSchedule::of(layersOf(run));
      if (!run.schedule)
        continue;
      weigh(run);
      if (run.peak < plainPeak(run))
        runs.push_back(std::move(run));
    }
  }
  return runs;
}

int64_t StreamedSteps::plainPeak(const StreamedRun &run) const {
  int64_t peak = 0;
  for (size_t step = run.begin; step < run.end; ++step)
    peak = std::max(peak, liveBytes(step, step + 1));
  return peak;
}

void StreamedSteps::weigh(StreamedRun &run) const {
  const RowSchedule &schedule = *run.schedule;
  run.peak = liveBytes(run.begin, run.end);
  for (auto [root, window] : schedule.windows) {
    Lifetime life = lifetimes.lookup(root);
    if (isa<BlockArgument>(root) || life.first < run.begin || life.last >= run.end ||
        window.height * window.rowLength >= elementsOf(root))
      continue;
    run.shrunk.push_back(root);
    run.peak -= arenaBytes(root);
    run.cost += (window.height - 1) * (arenaBytes(root) / kCopiedPerInstruction +
                                       elementsOf(root) / window.rowLength * kCallCost);
  }
  run.peak += llvm::sum_of(scratchOf(run));
  int64_t turns = schedule.stages.back()->rows * schedule.paces.back().period;
  for (const RowStage *stage : schedule.stages)
    run.cost += (rowCosts.lookup(stage->op) + turns * kTurnCost) * schedule.batch();
  chooseOverwrite(run, rowOverwrites(schedule));
}

void StreamedSteps::chooseOverwrite(StreamedRun &run, ArrayRef<Overwrite> candidates) const {
  int64_t most = 0;
  for (const Overwrite &candidate : candidates) {
    int64_t saved = std::min(arenaBytes(candidate.source),
                             arenaBytes(candidate.result) - candidate.lead.value_or(0));
    if (saved > most && lifetimes.lookup(candidate.result).first == run.end - 1 &&
        lifetimes.lookup(candidate.source).last < run.end) {
      most = saved;
      run.overwrite = candidate;
    }
  }
  run.peak -= most;
}

int64_t StreamedSteps::arenaOf(const StreamPlan &plan) const {
  SmallVector<int64_t> runOf;
  DenseMap<Value, const Overwrite *> overwrites;
  DenseSet<Value> shrunk;
  for (auto [number, run] : llvm::enumerate(plan)) {
    runOf.append(run->end - run->begin, static_cast<int64_t>(number));
    shrunk.insert_range(run->shrunk);
    if (run->overwrite)
      overwrites[run->overwrite->result] = &*run->overwrite;
  }
  // By the steps before their allocations.
  std::multimap<size_t, ArenaBlock> blocks;
  DenseMap<Value, ArenaBlock *> blockOf;
  for (auto [root, life] : lifetimes) {
    const Overwrite *overwrite = overwrites.lookup(root);
    if (!isa<BlockArgument>(root) && !shrunk.contains(root) && (!overwrite || overwrite->lead))
      blockOf[root] = &blocks
                           .emplace(life.declared, ArenaBlock{arenaBytes(root), runOf[life.first],
                                                              runOf[life.last]})
                           ->second;
  }
  for (auto [number, run] : llvm::enumerate(plan)) {
    auto now = static_cast<int64_t>(number);
    for (int64_t bytes : scratchOf(*run))
      blocks.emplace(run->end - 1, ArenaBlock{bytes, now, now});
    if (!run->overwrite)
      continue;
    auto [result, source, lead] = *run->overwrite;
    ArenaBlock *earlier = blockOf.lookup(source);
    if (lead) {
      blockOf[result]->overwrites = earlier;
      blockOf[result]->lead = *lead;
    } else {
      blockOf[result] = earlier;
      earlier->last = runOf[lifetimes.lookup(result).last];
    }
  }
  return placeBlocks(llvm::to_vector(llvm::make_pointer_range(llvm::make_second_range(blocks))));
}

int64_t StreamedSteps::interpreterArena() const {
  DenseMap<Value, int64_t> unpadded;
  for (const std::optional<RowLayer> &layer : layers)
    for (const RowStage &stage : layer ? ArrayRef(layer->stages) : ArrayRef<RowStage>())
      unpadded[stage.write.root] +=
          &stage == &layer->stages.back() ? llvm::product_of(stage.write.sizes) : 0;
  SmallVector<int64_t> changes(size() + 1);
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

} // namespace ferrule
