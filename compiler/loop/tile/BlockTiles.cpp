#include "loop/tile/BlockTiles.h"

#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "ir/BlockLayout.h"
#include "ir/Constants.h"
#include "loop/support/BlockInput.h"
#include "loop/support/CostModel.h"
#include "loop/support/Epilogue.h"
#include "loop/tile/Contraction.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
namespace {

/// A lone row uses each weight once, so memory sets its pace. This far ahead, a fetch has arrived
/// by the time it is needed. Several streams each advance more slowly, and take half of it.
constexpr int64_t kStreamAheadBytes = 1024;
/// Fewer tiles than this are hard to share evenly among threads.
constexpr int64_t kLeastSharedTiles = 16;
constexpr int64_t kFetchedBytes = 64;
/// Stands for a count with no bound, in choices that only affect speed.
constexpr int64_t kMostRowsWeighed = 1 << 20;

/// Rows of the input, and panels of the weights.
struct BlockTile {
  int64_t rows, panels;
};

class BlockEmitter {
public:
  BlockEmitter(LoopBuilder &b, const Target &target, nn::BlockMatmulOp op)
      : b(b), target(target), op(op), layout(op.getFormat()), weights(View::of(b, op.getWeights())),
        bias(View::of(b, op.getBias())), output(View::of(b, op.getOutput())),
        extras(extraViews(b, op)),
        panels(llvm::divideCeilSigned(op.getOutput().getType().getShape().back(),
                                      BlockLayout::kPanel)),
        dealt(op.getWeights().getType().getDimSize(0)), streams(BlockLayout::streamsOf(dealt)),
        blocks(op.getWeights().getType().getDimSize(1)) {}

  void run() {
    View floats = View::of(b, op.getInput());
    SmallVector<View *> views{&output, &floats};
    llvm::append_range(views, llvm::make_pointer_range(extras));
    if (mergeLeadingAxes(views, output.rank() - 1) == 0)
      for (View *view : views)
        view->insertAxis(0, b.constant(1), b.constant(0));
    input = BlockInput::prepare(b, op, floats, isWorthThreads(target, vectorsIn(floats)));
    if (target.fastMemory.bytes > 0)
      recordDecline(op, op.getLoc(),
                    "reads its weights from " + target.fastMemory.slowName +
                        ": they are in blocks");

    BlockTile tile = chooseTile();
    noteDecision(op.getLoc(), llvm::formatv("uses tiles of {0} rows and {1} columns", tile.rows,
                                            tile.panels * BlockLayout::kPanel));
    if (tile.rows == 1)
      return emitLoops(tile);
    b.ifLess(
        rows(), b.constant(tile.rows), [&] { emitLoops(loneRowTile()); }, [&] { emitLoops(tile); });
  }

private:
  [[nodiscard]] size_t batchRank() const { return output.rank() - 2; }
  [[nodiscard]] Index rows() const { return output.sizes[batchRank()]; }
  int64_t largest(Index index) {
    return std::clamp<int64_t>(b.bounds(index).value_or(Interval{1, 1}).max, 1, kMostRowsWeighed);
  }
  double vectorsIn(const View &view) {
    return static_cast<double>(largest(b.product(ArrayRef(view.sizes).drop_back())) *
                               largest(view.sizes.back())) /
           static_cast<double>(target.vector.lanes);
  }

  /// As many rows as have room in the registers, since they share the work of unpacking a weight.
  BlockTile chooseTile() {
    const VectorUnit &unit = target.vector;
    // Each input that is loaded should serve two vectors.
    int64_t wide = std::min(panels, llvm::divideCeilSigned(2 * unit.lanes, BlockLayout::kPanel));
    wide = streams > 1 ? std::min(wide, streams) : wide;
    int64_t vectors = wide * BlockLayout::kPanel / unit.lanes;
    int64_t sums = unit.registers - vectors - 2;
    if (op.getQuantizesInput())
      sums = integerSums();
    int64_t most = std::max<int64_t>(1, sums / vectors);
    int64_t count = largest(rows());
    // Tiles of one height, as few as can be, repeat the fewest rows.
    int64_t height = constantOf(rows()) || count < most
                         ? llvm::divideCeilSigned(count, llvm::divideCeilSigned(count, most))
                         : most;
    return height == 1 ? loneRowTile() : BlockTile{height, wide};
  }

  /// A block has integer sums beside the floats. A widening multiply needs two for each.
  [[nodiscard]] int64_t integerSums() const {
    const VectorUnit &unit = target.vector;
    return unit.registers / (unit.dot.group < 4 && unit.dot.weightBits == 8 ? 4 : 2);
  }

  /// Reads several streams at once. Floats are multiplied more slowly than even one delivers.
  BlockTile loneRowTile() {
    int64_t wide = op.getQuantizesInput() && !target.vector.serial ? streams : 1;
    if (target.parallel && panels < wide * kLeastSharedTiles)
      wide = std::min<int64_t>(wide, 2);
    while (wide > 1 && wide * BlockLayout::kPanel > integerSums() * target.vector.lanes)
      wide /= 2;
    return {1, wide};
  }

  void emitLoops(BlockTile tile) {
    Index tiles = rows().ceilDiv(tile.rows);
    int64_t rowBytes = blocks * layout.depth * elementBytes(input.values.elementType());
    // Lone rows are few, and all take their turn while a panel is in the cache.
    int64_t perGroup = tile.rows == 1
                           ? largest(tiles)
                           : chooseTilesPerBlock(target, largest(tiles), largest(rows()) * rowBytes,
                                                 panels * blocks * layout.bytes);
    SmallVector<LoopRange> ranges;
    for (Index size : ArrayRef(output.sizes).take_front(batchRank()))
      ranges.push_back({"batch", size});
    ranges.append({{"group", tiles.ceilDiv(perGroup)},
                   {"panel", b.constant(llvm::divideCeilSigned(panels, tile.panels))},
                   {"tile", perGroup == 1 ? b.constant(1) : b.min(tiles, b.constant(perGroup))}});
    auto body = [&](ArrayRef<Index> at) {
      Index number = at[batchRank()] * perGroup + at.back();
      Index panel = at[batchRank() + 1];
      b.ifLess(number, tiles, [&] {
        TileSpan span = TileSpan::of(b, "x", number, tile.rows, rows());
        withPanel(b, panel, output.sizes.back(), tile.panels * BlockLayout::kPanel,
                  target.vector.lanes, [&](Index n, Index count) {
                    emitTile(tile, at.take_front(batchRank()), span, panel * tile.panels, n, count,
                             at.back());
                  });
      });
    };
    double cycles = vectorsIn(output) * static_cast<double>(blocks * layout.depth) / 4;
    b.nest(ranges, body, isWorthThreads(target, cycles) ? ranges.size() : 0);
  }

  void emitTile(BlockTile tile, ArrayRef<Index> batch, TileSpan span, Index panel, Index n,
                Index count, Index turn) {
    Index one = b.constant(1);
    auto ownRows = [&](const View &view) {
      return view.at(batch).slice(0, span.begin, b.constant(tile.rows));
    };
    auto results = [&](const View &view) {
      View part = ownRows(view).slice(1, n, count);
      part.insertAxis(0, one, one);
      return part;
    };
    View values = ownRows(input.values);
    View records = weights.slice(0, panel % streams * (dealt / streams) + panel.floorDiv(streams),
                                 count.ceilDiv(BlockLayout::kPanel));
    if (streams > 1)
      records.strides[0] = records.strides[0] * (dealt / streams);
    for (size_t axis : {0, 2}) {
      values.insertAxis(axis, one, one);
      records.insertAxis(2, one, one);
    }
    std::array operands{values.materialize(b), records.materialize(b),
                        bias.slice(0, n, count).materialize(b), results(output).materialize(b),
                        ownRows(input.scales).materialize(b)};
    SmallVector<Value> prefetch = prefetchFor(tile, turn);
    auto tileOp = loop::TileOp::create(b, loop::TileKind::Matmul, operands[0], operands[1],
                                       operands[2], operands[3]);
    tileOp.setBlockFormatAttr(op.getFormat());
    if (input.scales)
      tileOp.getInputScalesMutable().assign(operands[4]);
    tileOp.getPrefetchMutable().assign(prefetch);
    copyEpilogue(b, op, tileOp, llvm::map_to_vector(extras, results));
    setSkip(b, tileOp, {b.constant(0), b.constant(0)}, span);
  }

  /// The offsets count from each of a tile's panels, and a step is a block. The tiles that share
  /// some panels each fetch a part of what follows those in memory.
  SmallVector<Value> prefetchFor(BlockTile tile, Index turn) {
    if (target.vector.serial)
      return {};
    if (tile.rows == 1)
      return {b.value(b.constant(kStreamAheadBytes / (tile.panels > 1 ? 2 : 1))),
              b.value(b.constant(layout.bytes))};
    int64_t turns = std::min(largest(rows().ceilDiv(tile.rows)),
                             llvm::divideCeilSigned(layout.bytes, 2 * kFetchedBytes));
    int64_t advance = llvm::divideCeilSigned(layout.bytes, turns);
    int64_t next = (streams > 1 ? 1 : tile.panels) * layout.bytes * blocks;
    return {b.value(turn % turns * (advance * blocks) + next), b.value(b.constant(advance))};
  }

  LoopBuilder &b;
  const Target &target;
  nn::BlockMatmulOp op;
  BlockLayout layout;
  View weights, bias, output;
  SmallVector<View> extras;
  int64_t panels, dealt, streams, blocks;
  BlockInput input;
};

} // namespace

void emitBlockTiles(LoopBuilder &b, const Target &target, nn::BlockMatmulOp op) {
  BlockEmitter(b, target, op).run();
}

} // namespace ferrule
