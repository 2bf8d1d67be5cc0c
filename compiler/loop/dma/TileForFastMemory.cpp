#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "loop/dma/Passes.h"
#include "loop/dma/Transfers.h"
#include "loop/support/Epilogue.h"

#include <cmath>

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TILEFORFASTMEMORYPASS
#include "loop/dma/Passes.h.inc"

namespace {

/// The parts of the budget that staging aims for. Weights leave most of it to activations.
constexpr double kWeightsShare = 1.0 / 8, kRowsShare = 1.0 / 2;

struct Candidate {
  int64_t size;
  /// Of one transfer.
  int64_t bytes;
  bool isPreferred = true;
};

class Tiler {
public:
  Tiler(nn::AccumulatingOpInterface op, const FastMemory &memory, int64_t budget)
      : op(op), b(op), memory(memory), budget(budget) {}

  /// A tile of weights is contiguous, and so are the output channels that it gives, or it is all.
  void tileChannels(const LibraryCall &call) {
    auto conv = cast<nn::ConvOp>(*op);
    if (call.channelStep == 0 && conv.getWeights().getType().getDimSize(1) == 1)
      return decline("its weights", "a depthwise call copies them there itself");
    size_t axis = nn::ImageAxes::of(conv.getLayout()).channel;
    ArrayRef<int64_t> shape = conv.getOutput().getType().getShape();
    int64_t channels = shape[axis];
    int64_t width = elementBytes(getElementTypeOrSelf(conv.getOutput()));
    int64_t planeBytes = llvm::product_of(shape.drop_front(axis + 1)) * width;
    int64_t channelBytes = conv.getWeights().getType().getNumElements() / channels * width;
    SmallVector<Candidate> candidates{{channels, channels * channelBytes}};
    if (call.channelStep > 0 && llvm::product_of(shape.take_front(axis)) == 1)
      for (int64_t size = call.channelStep; size < channels; size += call.channelStep)
        if (channels % size == 0 && size * planeBytes % call.alignment == 0)
          candidates.push_back({size, size * channelBytes,
                                size % std::max<int64_t>(1, call.preferredChannelStep) == 0});
    std::optional<int64_t> size = choose(candidates, channels, kWeightsShare);
    if (!size)
      return decline("its weights", noTileFits());

    note("weights", channels / *size, *size, "output channels");
    forEachTile(channels / *size, [&](Index tile) {
      SmallVector<Value> operands(op->getOperands());
      for (Value &operand : llvm::drop_begin(operands))
        operand =
            View::of(b, operand)
                .slice(&operand == &operands.back() ? axis : 0, tile * *size, b.constant(*size))
                .materialize(b);
      cloneOn(operands, /*staged=*/1);
    });
    op.erase();
  }

  /// Output row `y` reads `reach` input rows from `y * stride`. The axes ahead of `axis` are
  /// images.
  void tileRows(size_t axis, int64_t stride, int64_t reach) {
    View input = View::of(b, op.getInput());
    View output = View::of(b, op.getOutput());
    SmallVector<View> extras = extraViews(b, op);
    auto cut = [&](View view, ArrayRef<Index> image, Index begin, int64_t count) {
      for (auto [outer, at] : llvm::enumerate(image))
        view = view.slice(outer, at, b.constant(1));
      return view.slice(axis, begin, b.constant(count));
    };
    auto inputRows = [&](int64_t size) { return (size - 1) * stride + reach; };
    int64_t rows = constantOf(output.sizes[axis]).value_or(0);
    SmallVector<Candidate> candidates;
    for (int64_t size = 1; size <= rows; ++size)
      if (rows % size == 0)
        if (std::optional<int64_t> span =
                spanOf(cut(input, Indices(axis, b.constant(0)), b.constant(0), inputRows(size))))
          candidates.push_back({size, *span * elementBytes(input.elementType())});
    std::optional<int64_t> size = choose(candidates, rows, kRowsShare);
    if (!size)
      return decline("its input", candidates.empty() ? "its size is symbolic" : noTileFits());

    note("input", rows / *size, *size, "output rows");
    auto images = llvm::map_to_vector(ArrayRef(output.sizes).take_front(axis),
                                      [](Index count) { return LoopRange{"image", count}; });
    b.nest(images, [&](ArrayRef<Index> image) {
      forEachTile(rows / *size, [&](Index tile) {
        SmallVector<Value> operands(op->getOperands().drop_back(extras.size() + 1));
        operands[0] = cut(input, image, tile * *size * stride, inputRows(*size)).materialize(b);
        for (const View &view : llvm::concat<View>(extras, MutableArrayRef(output)))
          operands.push_back(cut(view, image, tile * *size, *size).materialize(b));
        nn::AccumulatingOpInterface tiled = cloneOn(operands, /*staged=*/0);
        if (!extras.empty())
          tiled.setExtraMapsAttr(b.getAffineMapArrayAttr(
              SmallVector<AffineMap>(extras.size(), b.getMultiDimIdentityMap(output.rank()))));
      });
    });
    op.erase();
  }

private:
  /// Leaving half of the budget free matters most, then a preferred size, then the share.
  [[nodiscard]] std::optional<int64_t> choose(ArrayRef<Candidate> candidates, int64_t whole,
                                              double share) const {
    std::optional<int64_t> best;
    std::tuple<bool, bool, double> bestCost;
    for (const Candidate &candidate : candidates) {
      auto bytes = static_cast<int64_t>(llvm::alignTo(candidate.bytes, memory.lineBytes));
      bytes *= candidate.size == whole ? 1 : 2;
      if (bytes > budget || !memory.canTransfer(candidate.bytes))
        continue;
      double fraction = static_cast<double>(bytes) / static_cast<double>(budget);
      std::tuple cost{2 * bytes > budget, !candidate.isPreferred,
                      std::fabs(std::log(fraction / share))};
      if (!best || cost < bestCost) {
        best = candidate.size;
        bestCost = cost;
      }
    }
    return best;
  }

  void forEachTile(int64_t count, function_ref<void(Index)> body) {
    if (count == 1)
      return body(b.constant(0));
    mark::kStream.set(b.forLoop("part", b.constant(0), b.constant(count), 1, body));
  }

  nn::AccumulatingOpInterface cloneOn(ValueRange operands, int64_t staged) {
    Operation *tile = b.clone(*op);
    tile->setOperands(operands);
    mark::kStage.set(tile, b.getI64IntegerAttr(staged));
    return cast<nn::AccumulatingOpInterface>(tile);
  }

  [[nodiscard]] std::string noTileFits() const {
    return llvm::formatv("no tile fits in {0} bytes of {1} as one transfer", budget, memory.name);
  }

  void note(StringRef operand, int64_t tiles, int64_t size, StringRef unit) {
    noteDecision(op.getLoc(),
                 llvm::formatv("streams its {0} through {1} in {2} x {3} {4}, within {5} bytes",
                               operand, memory.name, tiles, size, unit, budget));
  }

  void decline(StringRef what, StringRef reason) {
    recordDecline(op, op.getLoc(), "reads " + what + " from " + memory.slowName + ": " + reason);
  }

  nn::AccumulatingOpInterface op;
  LoopBuilder b;
  const FastMemory &memory;
  int64_t budget;
};

bool isEmpty(Type type) { return llvm::is_contained(cast<ShapedType>(type).getShape(), 0); }

void tile(nn::AccumulatingOpInterface op, const FastMemory &memory, int64_t budget) {
  Tiler tiler(op, memory, budget);
  if (std::optional<LibraryCall> call = LibraryCall::of(op))
    return tiler.tileChannels(*call);
  if (auto conv = dyn_cast<nn::ConvOp>(*op)) {
    int64_t reach = (conv.getWeights().getType().getDimSize(2) - 1) * conv.getDilations()[0] + 1;
    if (conv.getLayout() == nn::Layout::NHWC && conv.getPads() == ArrayRef<int64_t>({0, 0, 0, 0}) &&
        conv.getInputDilations() == ArrayRef<int64_t>({1, 1}))
      tiler.tileRows(1, conv.getStrides()[0], reach);
  } else if (auto matmul = cast<nn::MatmulOp>(*op); matmul.getWeights().getType().getRank() == 2) {
    tiler.tileRows(matmul.getInput().getType().getRank() - 2, 1, 1);
  }
}

struct TileForFastMemory : impl::TileForFastMemoryPassBase<TileForFastMemory> {
  void runOnOperation() override {
    FastMemory memory = Target::of(getOperation()).fastMemory;
    int64_t budget = std::max<int64_t>(0, memory.bytes - fastMemoryGuard(getOperation(), memory));
    SmallVector<nn::AccumulatingOpInterface> layers;
    getOperation().walk([&](nn::AccumulatingOpInterface op) {
      if (isa<nn::ConvOp, nn::MatmulOp>(*op) && op->getNumResults() == 0 &&
          llvm::none_of(op->getOperandTypes(), isEmpty))
        layers.push_back(op);
    });
    for (nn::AccumulatingOpInterface op : layers)
      tile(op, memory, budget);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
