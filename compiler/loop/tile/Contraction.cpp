#include "loop/tile/Contraction.h"

#include "analysis/ControlFlow.h"
#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "analysis/TypicalSizes.h"
#include "ir/Constants.h"
#include "loop/support/CostModel.h"
#include "loop/support/Epilogue.h"
#include "loop/support/LayerBuffer.h"
#include "loop/tile/PackAtRunTime.h"
#include "loop/tile/PackWeights.h"
#include "loop/tile/SmallWeights.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace ferrule {
namespace {

/// With more tiles to a panel than this, fetching the panel is a negligible part of its time.
constexpr int64_t kMostTilesToPrefetch = 64;
/// Open sizes are planned for at least this many columns, since a lone one has a tile of its own.
constexpr int64_t kLeastTypicalColumns = 8;

class TileEmitter {
public:
  TileEmitter(LoopBuilder &b, const Target &target, DerivedWeights &packed,
              nn::AccumulatingOpInterface op, Contraction c)
      : b(b), target(target), packed(packed), op(op), c(std::move(c)) {}

  Value run() {
    // The last two are a tile's rows and columns.
    outerRank = c.normalizeOuterAxes(b, 2);
    isPacked = canPack(c.weights, outerRank);
    skipsTaps = isMatmul() && ArrayRef(c.input.sizes).slice(outerRank, 2) !=
                                  ArrayRef(c.weights.sizes).slice(outerRank + 1, 2);
    KernelTypes types{c.kind, c.input.elementType(), c.weights.elementType(),
                      op.getAccumulatorType(), static_cast<bool>(c.weightZeroPoints)};
    KernelTable kernels(target.vector);
    packsLate = !isPacked && (c.gathersWeights || kernels.forLayer(types, false).name.empty()) &&
                !kernels.forLayer(types, true).name.empty() && canPackAtRunTime(b);
    kernel = kernels.forLayer(types, isPacked || packsLate);
    if (isPacked)
      preferShortSums(kernels, types);
    TileShape tile = bestTile(largest(columns()));
    if (!mark::kCold.isOn(op))
      noteDecision(op.getLoc(),
                   llvm::formatv("uses {0}x{1}x{2} tiles (rows, columns, channels), on weights {3}",
                                 tile.rows, tile.columns, tile.channels,
                                 isPacked    ? "packed at compile time"
                                 : packsLate ? "packed at run time"
                                             : "read where they lie"));
    layOutWeights(tile.channels);
    Value constant = isPacked ? c.weights.root : Value();
    panels = channels().ceilDiv(tile.channels);
    firstPanel = b.constant(0);
    if (std::optional<int64_t> count = panelsPerTransfer())
      streamPanels(tile, *count);
    else
      emitPanels(tile);
    return constant;
  }

private:
  /// Takes the kernel that adds products in 16 bits, if there is one and these weights allow it.
  void preferShortSums(const KernelTable &kernels, KernelTypes types) {
    types.hasShortSums = true;
    // Only the values decide, since weights less their zero point have a wider type.
    types.weights = b.getI8Type();
    Kernel faster = kernels.forLayer(types, true);
    if (faster.weights.needsShortSums)
      shortSum = shortSumOf(c.weights, outerRank);
    if (shortSum)
      kernel = faster;
  }

  /// How many panels of weights to bring into fast memory at a time, if they go through it.
  std::optional<int64_t> panelsPerTransfer() {
    const FastMemory &memory = target.fastMemory;
    if (memory.bytes == 0 || !memory.takesWeights || !isPacked)
      return std::nullopt;
    auto decline = [&](const Twine &reason) {
      recordDecline(op, op.getLoc(), "reads its weights from " + memory.slowName + ": " + reason);
      return std::nullopt;
    };
    if (auto scope = op->getParentOfType<loop::ScopeOp>(); scope && !scope.getLayer())
      return decline("it runs a row at a time");
    int64_t all = largest(panels);
    int64_t panelBytes = bytesOf(c.weights, outerRank + 1);
    if (allWeightBytes() != all * panelBytes)
      return decline("they differ from group to group");
    // Two buffers take turns, so that all but the first transfer are hidden.
    for (int64_t count = std::max<int64_t>(all / 2, 1); count > 0; --count) {
      auto bytes = static_cast<int64_t>(llvm::alignTo(count * panelBytes, memory.lineBytes));
      if (all % count == 0 && bytes * (count == all ? 1 : 2) <= memory.bytes)
        return count;
    }
    return decline("two panels of " + Twine(panelBytes) + " bytes do not fit in " + memory.name);
  }

  /// Leaves the transfers for `double-buffer` and `pipeline-transfers`.
  void streamPanels(const TileShape &tile, int64_t count) {
    View packedWeights = c.weights;
    int64_t parts = largest(panels) / count;
    Index span = packedWeights.strides[outerRank] * count;
    c.weights.root = allocateForLayer(b, "staged", c.weights.elementType(), largest(span));
    mark::kFast.set(c.weights.root.getDefiningOp());
    noteDecision(op.getLoc(), llvm::formatv("streams its weights through {0} in {1} x {2} panels",
                                            target.fastMemory.name, parts, count));
    panels = b.constant(count);
    auto emitPart = [&](Index part) {
      Value from = View{packedWeights.root, part * span, {span}, {b.constant(1)}}.materialize(b);
      loop::DmaStartOp::create(b, from, View::dense(b, c.weights.root, span).materialize(b));
      loop::DmaWaitOp::create(b);
      firstPanel = part * count;
      emitPanels(tile);
    };
    if (parts == 1)
      emitPart(b.constant(0));
    else
      mark::kStream.set(b.forLoop("part", b.constant(0), b.constant(parts), 1, emitPart));
  }

  void emitPanels(const TileShape &tile) {
    // A symbolic extent may turn out smaller than the tile.
    auto emitSingleColumns = [&] {
      // Weights that are not packed leave a lone column free to take as many channels as suit it.
      int64_t width = isPacked ? tile.channels : bestTile(1).channels;
      llvm::SaveAndRestore own(panels, isPacked ? panels : channels().ceilDiv(width));
      emitLoops({1, 1, width, 0});
    };
    if (equals(columns() % tile.columns, 0))
      emitLoops(tile);
    else
      b.ifLess(columns(), b.constant(tile.columns), emitSingleColumns, [&] { emitLoops(tile); });
  }

  [[nodiscard]] bool isMatmul() const { return c.kind == loop::TileKind::Matmul; }
  [[nodiscard]] Index rows() const { return c.output.sizes[outerRank - 2]; }
  [[nodiscard]] Index columns() const { return c.output.sizes[outerRank - 1]; }
  [[nodiscard]] Index channels() const { return c.output.sizes.back(); }
  int64_t largest(Index index) {
    return std::max<int64_t>(1, b.bounds(index).value_or(Interval{1, 1}).max);
  }

  TileShape bestTile(int64_t mostColumns) {
    ArrayRef<Index> inner = ArrayRef(c.weights.sizes).take_back(4);
    ContractionShape shape{
        .rows = largest(rows()),
        .columns = mostColumns,
        .channels = largest(channels()),
        .steps = largest(inner[0] * inner[1] * (inner[2] * inner[3]).ceilDiv(kernel.weights.group)),
        .columnStrideBytes =
            largest(c.input.strides[outerRank - 1]) * elementBytes(c.input.elementType()),
        .hasStaticRows = constantOf(rows()).has_value(),
        .panelWidth =
            isPacked ? earlierWidth(packed, c.weights, outerRank, packingFor(0)) : std::nullopt};
    int64_t typical = std::max(typicalSize(b.fold(columns())), kLeastTypicalColumns);
    shape.hasOpenColumns = typical < mostColumns;
    shape.columns = std::min(typical, mostColumns);
    TileShape tile = chooseTile(target, kernel, shape);
    // Whether threads pay depends on the largest size.
    tile.cycles *= static_cast<double>(mostColumns) / static_cast<double>(shape.columns);
    // Columns that vary would need a second, smaller tile.
    if (mark::kCold.isOn(op) && !constantOf(columns()))
      tile = {1, 1, tile.channels, 0};
    return tile;
  }

  Packing packingFor(int64_t width) {
    Type stored =
        kernel.name.empty() ? c.weights.elementType() : kernel.weights.stored.in(b.getContext());
    return {width, kernel.weights.group, isMatmul(), stored};
  }

  void layOutWeights(int64_t width) {
    if (isPacked) {
      c.weights = packWeights(b, packed, c.weights, outerRank, packingFor(width));
      if (kernel.weights.takesBound)
        bound = weightBound(c.weights);
      return;
    }
    if (packsLate) {
      c.weights = packAtRunTime(b, target, c.weights, outerRank, packingFor(target.vector.lanes));
      return;
    }
    // Weights computed at run time are read where they lie; their last depth is 1.
    auto order = llvm::to_vector(llvm::seq<int64_t>(outerRank));
    for (int64_t axis : {1, 2, 3, 0, 4})
      order.push_back(static_cast<int64_t>(outerRank) + axis);
    c.weights = c.weights.permute(order);
  }

  int64_t bytesOf(const View &view, size_t firstAxis) {
    return largest(b.product(ArrayRef(view.sizes).drop_front(firstAxis))) *
           elementBytes(view.elementType());
  }

  /// Of the packed weights, over the whole batch.
  [[nodiscard]] int64_t allWeightBytes() const {
    return cast<ShapedType>(c.weights.root.getType()).getNumElements() *
           elementBytes(c.weights.elementType());
  }

  void emitLoops(const TileShape &tile) {
    size_t batchRank = outerRank - 2;
    Index tilesPerRow = columns().ceilDiv(tile.columns);
    Index tiles = rows().ceilDiv(tile.rows) * tilesPerRow;
    int64_t inputBytes = largest(rows() * columns() * c.input.strides[outerRank - 1]) *
                         elementBytes(c.input.elementType());
    inputBytes = std::min(inputBytes, bytesOf(c.input, batchRank));
    int64_t rowBytes = largest(c.input.strides[outerRank]) * elementBytes(c.input.elementType());
    int64_t perBlock =
        isMatmul()
            ? chooseTilesPerBlock(target, largest(tiles), inputBytes, bytesOf(c.weights, outerRank))
            : chooseDepthwiseTilesPerBlock(target, largest(tiles), rowBytes,
                                           target.parallel && !b.isInThread());
    if (perBlock == 1 && isPacked && isMatmul() && largest(tiles) <= kMostTilesToPrefetch &&
        streamsWeights(target, allWeightBytes()))
      perBlock = largest(tiles);
    bool prefetches = !target.vector.serial && !skipsTaps && isMatmul() && isPacked &&
                      perBlock > 1 && perBlock <= kMostTilesToPrefetch;

    // Fewer tiles than are typical must still fetch the whole of the next panel between them.
    int64_t fetchers = perBlock;
    if (!constantOf(tiles))
      fetchers = std::clamp<int64_t>(typicalSize(b.fold(tiles)) * 3 / 4, 1, perBlock);

    SmallVector<LoopRange> ranges;
    for (Index size : ArrayRef(c.output.sizes).take_front(batchRank))
      ranges.push_back({"batch", size});
    double cycles =
        tile.cycles *
        static_cast<double>(largest(b.product(ArrayRef(c.output.sizes).take_front(batchRank))));
    // A block is sized for the largest shape, and a small run must not walk all of it.
    Index blockTiles = perBlock == 1 ? b.constant(1) : b.min(tiles, b.constant(perBlock));
    ranges.append({{perBlock == 1 ? "tile" : "block", tiles.ceilDiv(perBlock)},
                   {"panel", panels},
                   {"tile", blockTiles}});
    // Groups lie side by side in each pixel, so a tile's pixels go through all of them in turn.
    bool groupsInside = perBlock == 1 && isPacked && batchRank > 0 &&
                        !streamsWeights(target, allWeightBytes()) &&
                        b.isAtMost(c.input.strides[batchRank - 1], c.input.strides[outerRank - 1]);
    if (groupsInside)
      std::swap(ranges[batchRank - 1], ranges[batchRank]);
    auto body = [&](ArrayRef<Index> loops) {
      Indices at(loops);
      if (groupsInside)
        std::swap(at[batchRank - 1], at[batchRank]);
      Index number = at[batchRank] * perBlock + at.back();
      auto emit = [&] {
        Index y = equals(rows(), tile.rows) ? b.constant(0) : number.floorDiv(tilesPerRow);
        Index x = equals(rows(), tile.rows) ? number : number % tilesPerRow;
        TileSpan row = TileSpan::of(b, "y", y, tile.rows, rows());
        TileSpan column = TileSpan::of(b, "x", x, tile.columns, columns());
        Index panel = at[batchRank + 1];
        withPanel(b, firstPanel + panel, channels(), tile.channels, target.vector.lanes,
                  [&](Index n, Index count) {
                    loop::TileOp tileOp = emitTile(tile, ArrayRef(at).take_front(batchRank), row,
                                                   column, panel, n, count);
                    if (prefetches)
                      prefetchNextPanel(tileOp, at.back(), fetchers);
                    else if (tile.rows * tile.columns == 1 && hasDistantSteps())
                      prefetchAlongSteps(tileOp, tile.channels);
                  });
      };
      if (perBlock == 1)
        emit();
      else
        b.ifLess(number, tiles, emit);
    };
    bool threads = isWorthThreads(target, cycles);
    scf::ForOp steps = repeatingLoop();
    if (!steps || !equals(b.product(ArrayRef(c.output.sizes).take_front(batchRank)) * tiles, 1))
      return b.nest(ranges, body, threads ? ranges.size() : 0);
    forEachPanelToAndFro(steps, threads, [&](Index panel) {
      Indices at(ranges.size(), b.constant(0));
      at[batchRank + 1] = panel;
      body(at);
    });
  }

  /// The model's loop around the layer, if each iteration reads more weights than the cache holds.
  scf::ForOp repeatingLoop() {
    auto loop = op->getParentOfType<scf::ForOp>();
    return loop && isControlFlow(loop) && target.blocksForCache && isPacked && isMatmul() &&
                   streamsWeights(target, allWeightBytes())
               ? loop
               : nullptr;
  }

  /// In every other iteration of `steps`, each thread takes its panels backwards. It then starts
  /// with those that are still in its cache.
  void forEachPanelToAndFro(scf::ForOp steps, bool threads, function_ref<void(Index)> body) {
    noteDecision(op.getLoc(), "reads its weights backwards in every other step of its loop");
    auto walk = [&](Index begin, Index end) {
      Value isEven = b.isLess(b.index(steps.getInductionVar()) % 2, b.constant(1));
      b.forLoop("turn", begin, end, 1, [&](Index turn) {
        Value forwards = b.value(turn);
        Value panel = arith::SelectOp::create(b, isEven, forwards, b.value(begin + end - 1 - turn));
        body(b.let("panel", b.max(b.min(b.index(panel), panels - 1), b.constant(0))));
      });
    };
    if (threads && !b.isInThread())
      b.shareOut(panels, walk);
    else
      walk(b.constant(0), panels);
  }

  loop::TileOp emitTile(const TileShape &tile, ArrayRef<Index> batch, TileSpan row, TileSpan column,
                        Index panel, Index n, Index count) {
    auto pixels = [&](const View &view) {
      return view.at(batch)
          .slice(0, row.begin, b.constant(tile.rows))
          .slice(1, column.begin, b.constant(tile.columns));
    };
    Indices corner(batch);
    corner.append(2, b.constant(0));
    View input = isMatmul() ? pixels(c.input) : pixels(c.input).slice(4, n, count);
    int64_t lanes = target.vector.lanes;
    Index loaded =
        packsLate ? b.constant(constantOf(count).value_or(1)).ceilDiv(lanes) * lanes : count;
    View weights =
        isPacked ? c.weights.at(corner).at(panel) : c.weights.at(corner).slice(3, n, loaded);
    if (skipsTaps)
      for (size_t i : {0, 1})
        weights = weights.slice(i, b.constant(c.firstTaps[i]), input.sizes[2 + i]);
    Value zeroPoints =
        c.weightZeroPoints ? c.weightZeroPoints.slice(0, n, count).materialize(b) : Value();
    auto tileOp = loop::TileOp::create(b, c.kind, input.materialize(b), weights.materialize(b),
                                       c.bias.at(corner).slice(0, n, count).materialize(b),
                                       pixels(c.output).slice(2, n, count).materialize(b));
    if (zeroPoints)
      tileOp.getWeightZeroPointsMutable().assign(zeroPoints);
    tileOp.setWeightFloatAttr(c.weightFloat);
    tileOp.setWeightBound(bound);
    tileOp.setShortSum(shortSum);
    copyEpilogue(b, op, tileOp, llvm::map_to_vector(c.extras, [&](const View &extra) {
                   return pixels(extra).slice(2, n, count);
                 }));
    setSkip(b, tileOp, row, column);
    return tileOp;
  }

  /// Each of the tiles that share a panel fetches its share of the next one.
  void prefetchNextPanel(loop::TileOp tileOp, Index tile, int64_t tiles) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(tileOp);
    ArrayRef<int64_t> shape = tileOp.getWeights().getType().getShape();
    int64_t steps = ShapedType::getNumElements(shape.take_front(3));
    int64_t stepSize = shape[3] * shape[4];
    int64_t advance = llvm::divideCeilSigned(stepSize, tiles);
    Value first = b.value(b.min(tile, b.constant(tiles - 1)) * advance * steps + steps * stepSize);
    tileOp.getPrefetchMutable().assign({first, b.value(b.constant(advance))});
  }

  /// Whether floats that are read where they lie are many, and each step's far from the last's, as
  /// the keys in a cache are. A processor follows too few such rows to fetch ahead in them itself.
  bool hasDistantSteps() {
    constexpr int64_t kDistantBytes = 1024;
    if (isPacked || packsLate || !isMatmul() || !target.blocksForCache || target.vector.serial ||
        !op.getAccumulatorType().isF32())
      return false;
    int64_t stride = constantOf(c.weights.strides[outerRank + 2]).value_or(0);
    return stride * elementBytes(c.weights.elementType()) >= kDistantBytes &&
           bytesOf(c.weights, outerRank) > target.memory.l1Bytes;
  }

  /// Each step fetches its weights for the second panel from this one.
  void prefetchAlongSteps(loop::TileOp tileOp, int64_t width) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(tileOp);
    tileOp.getPrefetchMutable().assign({b.value(b.constant(2 * width)), b.value(b.constant(0))});
  }

  LoopBuilder &b;
  const Target &target;
  DerivedWeights &packed;
  nn::AccumulatingOpInterface op;
  Contraction c;
  Kernel kernel{};
  size_t outerRank = 0;
  bool isPacked = false, packsLate = false, skipsTaps = false;
  std::optional<int64_t> bound, shortSum;
  /// The panels that `c.weights` holds, which in fast memory are only some.
  Index firstPanel, panels;
};

} // namespace

size_t Contraction::normalizeOuterAxes(LoopBuilder &b, size_t shared) {
  SmallVector<View *> views{&output, &input, &weights};
  if (bias)
    views.push_back(&bias);
  llvm::append_range(views, llvm::make_pointer_range(extras));
  size_t outerRank = mergeLeadingAxes(views, output.rank() - 1);
  for (size_t inner = 0; inner < shared; ++inner) {
    size_t after = outerRank - inner;
    if (after > 0 && equals(weights.strides[after - 1], 0))
      continue;
    for (View *view : views)
      view->insertAxis(after, b.constant(1), b.constant(0));
    ++outerRank;
  }
  return outerRank;
}

Value emitTiles(LoopBuilder &b, const Target &target, DerivedWeights &packed,
                nn::AccumulatingOpInterface op, Contraction contraction) {
  return TileEmitter(b, target, packed, op, std::move(contraction)).run();
}

void withPanel(LoopBuilder &b, Index panel, Index channels, int64_t width, int64_t lanes,
               function_ref<void(Index, Index)> body) {
  Index whole = channels.floorDiv(width);
  auto partial = [&] {
    if (constantOf(channels))
      return body(whole * width, channels % width);
    b.forLoop("n", whole * width, channels, lanes,
              [&](Index n) { body(n, b.min(channels - n, b.constant(lanes))); });
  };
  b.ifLess(panel, whole, [&] { body(panel * width, b.constant(width)); }, partial);
}

TileSpan TileSpan::of(LoopBuilder &b, StringRef name, Index number, int64_t size, Index extent) {
  number = b.let(name, number);
  if (equals(extent % size, 0))
    return {number * size, b.constant(0)};
  Index unshifted = number * size;
  Index begin = b.min(unshifted, extent - size);
  return {begin, unshifted - begin};
}

void setSkip(LoopBuilder &b, loop::TileOp tile, TileSpan row, TileSpan column) {
  if (equals(row.skip, 0) && equals(column.skip, 0))
    return;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(tile);
  tile.getSkipMutable().assign({b.value(row.skip), b.value(column.skip)});
}

} // namespace ferrule
