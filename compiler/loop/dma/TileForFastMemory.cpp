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

/// The parts of the budget that staging aims for. Weights leave most of it to the input.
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

  /// The call's whole input is fetched first, if that leaves room for a tile of its weights.
  void tileCall(const LibraryCall &call) {
    auto conv = dyn_cast<nn::ConvOp>(*op);
    View input = View::of(b, op.getInput());
    auto inputBytes = static_cast<int64_t>(llvm::alignTo(
        spanOf(input).value_or(budget + 1) * elementBytes(input.elementType()), memory.lineBytes));
    size_t axis = conv ? nn::ImageAxes::of(conv.getLayout()).channel : input.rank() - 1;
    int64_t channels = cast<ShapedType>(op.getOutput().getType()).getDimSize(axis);
    bool isDepthwise =
        conv && call.channelStep == 0 && conv.getWeights().getType().getDimSize(1) == 1;
    SmallVector<Candidate> candidates;
    if (!isDepthwise)
      candidates = weightTiles(call, axis);

    std::optional<int64_t> size = choose(candidates, channels, kWeightsShare, inputBytes);
    bool fitsBoth = size.has_value();
    if (!size)
      size = choose(candidates, channels, kWeightsShare);
    if (fitsBoth || (!size && inputBytes <= budget))
      op->setOperand(0, fetch(b, input, memory).materialize(b));
    else
      decline("its input", llvm::formatv("{0} has no room for it", memory.name).str());
    if (size)
      tileChannels(axis, channels, *size);
    else
      decline("its weights",
              isDepthwise ? "a depthwise call copies them there itself" : noTileFits());
  }

  /// A tile of weights is contiguous, and so are the output channels that it gives, or it is all.
  SmallVector<Candidate> weightTiles(const LibraryCall &call, size_t axis) {
    auto output = cast<ShapedType>(op.getOutput().getType());
    ArrayRef<int64_t> shape = output.getShape();
    int64_t channels = shape[axis], width = elementBytes(output.getElementType());
    int64_t planeBytes = llvm::product_of(shape.drop_front(axis + 1)) * width;
    int64_t channelBytes =
        cast<ShapedType>(op->getOperand(1).getType()).getNumElements() / channels * width;
    SmallVector<Candidate> candidates{{channels, channels * channelBytes}};
    if (call.channelStep > 0 && llvm::product_of(shape.take_front(axis)) == 1)
      for (int64_t size = call.channelStep; size < channels; size += call.channelStep)
        if (channels % size == 0 && size * planeBytes % call.alignment == 0)
          candidates.push_back({size, size * channelBytes,
                                size % std::max<int64_t>(1, call.preferredChannelStep) == 0});
    return candidates;
  }

  void tileChannels(size_t axis, int64_t channels, int64_t size) {
    note("weights", channels / size, size, "output channels");
    if (size == channels)
      return mark::kStage.set(op, b.getI64IntegerAttr(1));
    forEachTile(channels / size, [&](Index tile) {
      SmallVector<Value> operands(op->getOperands());
      for (Value &operand : llvm::drop_begin(operands))
        operand = View::of(b, operand)
                      .slice(&operand == &operands.back() ? axis : 0, tile * size, b.constant(size))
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
  /// Leaving half of the budget free matters most, then a preferred size, then the share. Another
  /// operand has `taken` bytes of it.
  [[nodiscard]] std::optional<int64_t> choose(ArrayRef<Candidate> candidates, int64_t whole,
                                              double share, int64_t taken = 0) const {
    std::optional<int64_t> best;
    std::tuple<bool, bool, double> bestCost;
    for (const Candidate &candidate : candidates) {
      auto bytes = static_cast<int64_t>(llvm::alignTo(candidate.bytes, memory.lineBytes));
      bytes *= candidate.size == whole ? 1 : 2;
      if (bytes > budget - taken || !memory.canTransfer(candidate.bytes))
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

void tile(nn::AccumulatingOpInterface op, const Target &target, int64_t budget) {
  Tiler tiler(op, target.fastMemory, budget);
  if (std::optional<LibraryCall> call = LibraryCall::of(op))
    return tiler.tileCall(*call);
  // There the memory is the library's: it is not cached, and a loop's short reads would be slow.
  if (target.offloadsLayers)
    return;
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
    Target target = Target::of(getOperation());
    const FastMemory &memory = target.fastMemory;
    int64_t budget = std::max<int64_t>(0, memory.bytes - fastMemoryGuard(getOperation(), memory));
    SmallVector<nn::AccumulatingOpInterface> layers;
    getOperation().walk([&](nn::AccumulatingOpInterface op) {
      if (isa<nn::ConvOp, nn::MatmulOp>(*op) && op->getNumResults() == 0 &&
          llvm::none_of(op->getOperandTypes(), isEmpty))
        layers.push_back(op);
    });
    for (nn::AccumulatingOpInterface op : layers)
      tile(op, target, budget);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
