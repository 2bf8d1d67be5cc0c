#include "loop/tile/RowSchedule.h"

#include "ir/LibraryCall.h"
#include "ir/Projection.h"
#include "loop/support/Epilogue.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;

namespace ferrule {
namespace {

constexpr size_t kImageRank = 4;
/// The most turns from one row of the last stage to the next.
constexpr int64_t kLongestPeriod = 1024;

/// Collects the accesses of an operation, for as long as they are images of fixed sizes.
class StageReader {
public:
  explicit StageReader(Operation *op) : b(op), stage{op} {}

  std::optional<RowStage> read() {
    isValid = TypeSwitch<Operation *, bool>(stage.op)
                  .Case<nn::ConvOp, nn::PoolOp, memref::CopyOp, linalg::GenericOp>(
                      [&](auto op) { return addAccesses(op); })
                  .Default(false) &&
              isValid;
    if (!isValid)
      return std::nullopt;
    stage.write = stage.reads.pop_back_val();
    stage.rows = (stage.sumsImage ? stage.reads.front() : stage.write).sizes[1];
    return stage;
  }

private:
  /// The output comes last.
  void add(unsigned operand, const View &view, int64_t step = 1, int64_t reach = 1) {
    auto number = [&](Index index) {
      isValid &= constantOf(index).value_or(-1) >= 0;
      return constantOf(index).value_or(0);
    };
    stage.reads.push_back({operand, view.root, number(view.offset),
                           llvm::map_to_vector<4>(view.sizes, number),
                           llvm::map_to_vector<4>(view.strides, number), step, reach});
    ArrayRef<int64_t> sizes = stage.reads.back().sizes;
    isValid &= sizes.size() == kImageRank && !llvm::is_contained(sizes, 0);
  }

  template <typename Op> bool addWindowed(Op op, int64_t taps) {
    if (op.getLayout() != nn::Layout::NHWC || LibraryCall::marks(op) ||
        op.getPads() != ArrayRef<int64_t>({0, 0, 0, 0}))
      return false;
    int64_t step = stage.sumsImage ? 1 : op.getStrides()[0];
    int64_t reach = stage.sumsImage ? 1 : (taps - 1) * op.getDilations()[0] + 1;
    add(0, View::of(b, op.getInput()), step, reach);
    unsigned output = op->getNumOperands() - 1;
    unsigned operand = output - op.getExtras().size();
    for (const View &extra : extraViews(b, op))
      add(operand++, extra);
    add(output, View::of(b, op.getOutput()));
    // A pool's last window may hang over the image.
    return isValid && (stage.reads.back().sizes[1] - 1) * step + reach <= stage.reads[0].sizes[1];
  }

  bool addAccesses(nn::ConvOp conv) {
    return isGlobal(conv.getWeights()) && (!conv.getBias() || isGlobal(conv.getBias())) &&
           conv.getInputDilations() == ArrayRef<int64_t>({1, 1}) &&
           addWindowed(conv, conv.getWeights().getType().getDimSize(2));
  }

  bool addAccesses(nn::PoolOp pool) {
    ArrayRef<int64_t> image = pool.getInput().getType().getShape().slice(1, 2);
    bool isWhole = pool.getWindow().value_or(image) == image;
    // Integers add up to the same in any order.
    stage.sumsImage =
        isWhole && pool.getKind() == nn::PoolKind::Sum && pool.getAccumulatorType().isInteger(32) &&
        pool.getExtras().empty() && pool.getDilations() == ArrayRef<int64_t>({1, 1}) &&
        pool.getOutput().getType().getShape().slice(1, 2) == ArrayRef<int64_t>({1, 1});
    return (stage.sumsImage || !isWhole) &&
           addWindowed(pool, pool.getWindow().value_or(image).front());
  }

  bool addAccesses(memref::CopyOp copy) {
    add(0, View::of(b, copy.getSource()));
    add(1, View::of(b, copy.getTarget()));
    return true;
  }

  bool addAccesses(linalg::GenericOp op) {
    if (op.getNumDpsInits() != 1 || op.getNumReductionLoops() > 0 || op.hasIndexSemantics() ||
        !op.getIndexingMapsArray().back().isIdentity() ||
        !llvm::all_of(op.getIndexingMapsArray(), isProjection) ||
        !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>) ||
        !llvm::all_of(op.getOps<memref::LoadOp>(),
                      [](memref::LoadOp load) { return isGlobal(load.getMemRef()); }))
      return false;
    Indices extents = View::of(b, op.getOutputs().front()).sizes;
    for (OpOperand &operand : op->getOpOperands())
      add(operand.getOperandNumber(),
          View::of(b, operand.get()).broadcast(op.getMatchingIndexingMap(&operand), extents));
    return true;
  }

  static bool isGlobal(Value buffer) {
    return loop::underlyingBuffer(buffer).getDefiningOp<memref::GetGlobalOp>();
  }

  LoopBuilder b;
  RowStage stage;
  bool isValid = true;
};

/// Whether each row of `access` lies within one row of its root, and the next in the next.
bool liesInRows(const ImageAccess &access, int64_t rowLength) {
  return rowLength > 0 && access.rowLength() == rowLength &&
         access.offset % rowLength + (access.sizes[2] - 1) * access.strides[2] +
                 (access.sizes[3] - 1) * access.strides[3] <
             rowLength;
}

/// Whether the two mean the same part of their root by each image of the batch.
bool shareImages(const ImageAccess &read, const ImageAccess &write) {
  auto liesInImage = [](const ImageAccess &access) {
    return (access.top() + access.sizes[1]) * access.rowLength() <= access.strides[0];
  };
  return read.sizes[0] == write.sizes[0] &&
         (read.sizes[0] == 1 ||
          (read.strides[0] == write.strides[0] && liesInImage(read) && liesInImage(write)));
}

using Writers = DenseMap<Value, size_t>;

/// For each stage, its rows to one of the last stage's. Empty unless all its readers agree on that,
/// and can take its rows one by one.
SmallVector<int64_t> rowRatios(ArrayRef<const RowStage *> stages, const Writers &writers) {
  SmallVector<int64_t> ratios(stages.size());
  ratios.back() = 1;
  for (size_t i = stages.size(); i-- > 0;) {
    if (ratios[i] == 0 || ratios[i] > kLongestPeriod)
      return {};
    for (const ImageAccess &read : stages[i]->reads) {
      auto found = writers.find(read.root);
      if (found == writers.end())
        continue;
      const RowStage &writer = *stages[found->second];
      int64_t earlier = std::exchange(ratios[found->second], ratios[i] * read.step);
      if (found->second >= i || writer.sumsImage ||
          (earlier != 0 && earlier != ratios[found->second]) ||
          !liesInRows(read, writer.write.rowLength()) ||
          !liesInRows(writer.write, writer.write.rowLength()) || !shareImages(read, writer.write))
        return {};
    }
  }
  return ratios;
}

} // namespace

std::optional<RowLayer> RowLayer::of(Operation *op) {
  RowLayer layer{dyn_cast<loop::ScopeOp>(op)};
  if (!layer.scope || !layer.scope.getLayer())
    return std::nullopt;
  for (Operation &member : *layer.scope.getBody()) {
    if (auto fill = dyn_cast<linalg::FillOp>(member))
      layer.fills.push_back(fill);
    else if (std::optional<RowStage> stage = StageReader(&member).read())
      layer.stages.push_back(*stage);
    else
      return std::nullopt;
  }
  auto isPadding = [&](linalg::FillOp fill) {
    Value root = loop::underlyingBuffer(fill.output());
    return root.getDefiningOp<memref::AllocOp>() && matchPattern(fill.value(), m_Constant()) &&
           fill.value() == layer.fills.front().value() &&
           root == layer.stages.back().reads.front().root;
  };
  if (layer.stages.empty() || layer.stages.back().reads.empty() ||
      !llvm::all_of(layer.fills, isPadding))
    return std::nullopt;
  return layer;
}

std::optional<RowSchedule> RowSchedule::of(ArrayRef<const RowLayer *> layers,
                                           std::optional<int64_t> band) {
  RowSchedule schedule;
  Writers writers;
  for (const RowLayer *layer : layers) {
    for (const RowStage &stage : layer->stages) {
      if (!writers.try_emplace(stage.write.root, schedule.stages.size()).second)
        return std::nullopt;
      schedule.stages.push_back(&stage);
    }
  }
  SmallVector<int64_t> ratios = rowRatios(schedule.stages, writers);
  int64_t longest = 1;
  for (int64_t ratio : ratios)
    longest = std::min(std::lcm(longest, ratio), kLongestPeriod + 1);
  if (ratios.empty() || longest > kLongestPeriod)
    return std::nullopt;

  schedule.span = band ? *band * longest : 1;
  schedule.paces.resize(ratios.size());
  for (size_t i = ratios.size(); i-- > 0;) {
    const RowStage &stage = *schedule.stages[i];
    Pace &pace = schedule.paces[i] = {longest / ratios[i]};
    if (i + 1 < ratios.size()) {
      const Pace &ofRoot = schedule.windows[stage.write.root].pace;
      pace.delay = ofRoot.delay + stage.write.top() * pace.period;
      pace.firstNeeded = ofRoot.firstNeeded - stage.write.top();
    }
    for (const ImageAccess &read : stage.reads) {
      if (!writers.contains(read.root))
        continue;
      int64_t period = pace.period / read.step;
      Pace needed{period, pace.delay - (read.top() + read.reach - 1) * period,
                  pace.firstNeeded * read.step + read.top()};
      Pace &ofRoot =
          schedule.windows.insert({read.root, {needed, read.rowLength()}}).first->second.pace;
      ofRoot.delay = std::min(ofRoot.delay, needed.delay);
      ofRoot.firstNeeded = std::min(ofRoot.firstNeeded, needed.firstNeeded);
    }
  }
  for (auto [stage, pace] : llvm::zip(schedule.stages, schedule.paces))
    for (const ImageAccess &read : stage->reads)
      if (auto *found = schedule.windows.find(read.root); found != schedule.windows.end()) {
        RowWindow &window = found->second;
        int64_t oldest = read.top() - (schedule.bandOf(pace) - 1) * read.step;
        window.height = std::max(
            {window.height, window.newestFor(pace) - oldest + 1, schedule.bandOf(window.pace)});
      }
  return schedule;
}

} // namespace ferrule
