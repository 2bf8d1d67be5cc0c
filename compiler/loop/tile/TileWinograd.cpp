#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "analysis/TypicalSizes.h"
#include "ir/Constants.h"
#include "loop/support/CostModel.h"
#include "loop/support/Epilogue.h"
#include "loop/support/WinogradMatrices.h"
#include "loop/tile/Contraction.h"
#include "loop/tile/FewChannels.h"
#include "loop/tile/Passes.h"
#include "loop/tile/WinogradPlan.h"
#include "loop/tile/WinogradWeights.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TILEWINOGRADPASS
#include "loop/tile/Passes.h.inc"

namespace {

using winograd::kKernelSize;

/// Bytes between the planes of a scratch buffer, so that they fall in different cache sets.
constexpr int64_t kPlaneSkew = 64;
/// Beyond this, the direct algorithm skips many taps that lie in the padding.
constexpr int64_t kLargestDilation = 8;

/// How many times the root mean square of a tile's input may be that of a middle pixel. Every
/// output gets an error in proportion to the first, and at these limits that reaches about 1e-4 of
/// an ordinary output. Pretrained ResNets on photographs stay below 3.5.
double mostImbalance(int64_t tileSize) { return tileSize == 4 ? 6 : 16; }

/// What the transforms make of the input and the weights.
Type pointType(nn::ConvOp conv) {
  Type accumulator = conv.getAccumulatorType();
  return accumulator.isInteger() ? IntegerType::get(conv.getContext(), 16) : accumulator;
}

Kernel inputTransform(const Target &target, nn::ConvOp conv) {
  return KernelTable(target.vector)
      .forLayer({loop::TileKind::WinogradInput, getElementTypeOrSelf(conv.getInput()), Type(),
                 pointType(conv)},
                /*canPack=*/false);
}

bool isPlain3x3(nn::ConvOp conv) {
  auto isAll = [](ArrayRef<int64_t> values, int64_t expected) {
    return llvm::all_of(values, [&](int64_t value) { return value == expected; });
  };
  ShapedType weights = conv.getWeights().getType();
  return !conv.getResult() && conv.getLayout() == nn::Layout::NHWC && conv.getGroups() == 1 &&
         isAll(weights.getShape().drop_front(2), kKernelSize) && isAll(conv.getStrides(), 1) &&
         *llvm::max_element(conv.getDilations()) <= kLargestDilation &&
         isAll(conv.getInputDilations(), 1) && isAll(conv.getPads(), 0) &&
         ConstantData::of(conv.getWeights()) && weights.getNumElements() > 0;
}

bool hasKernelTypes(const Target &target, nn::ConvOp conv) {
  Type accumulator = conv.getAccumulatorType();
  return !inputTransform(target, conv).name.empty() &&
         (accumulator.isF32() ? getElementTypeOrSelf(conv.getWeights()).isF32()
                              : accumulator.isInteger(32) && conv.getInputUnsigned() &&
                                    conv.getInputZeroPoint() == 0);
}

std::optional<WinogradPlan> planFor(const Target &target, nn::ConvOp conv) {
  if (!isPlain3x3(conv) || !hasKernelTypes(target, conv))
    return std::nullopt;
  ArrayRef<int64_t> weights = conv.getWeights().getType().getShape();
  LoopBuilder b(conv);
  // With few channels the transforms cost more than the whole sum along lanes.
  if (sumsFasterAlongLanes(target, weights[0], weights[1] * kKernelSize * kKernelSize) ||
      !equals(View::of(b, conv.getInput()).strides.back(), 1))
    return std::nullopt;
  Indices sizes = View::of(b, conv.getOutput()).sizes;
  auto typical = llvm::map_to_vector(sizes, [&](Index size) { return typicalSize(b.fold(size)); });
  std::array dilations{conv.getDilations()[0], conv.getDilations()[1]};
  auto matmulOf = [&](Type input, Type factors) {
    return KernelTable(target.vector)
        .forLayer({loop::TileKind::Matmul, input, factors, conv.getAccumulatorType()},
                  /*canPack=*/true);
  };
  Kernel direct =
      matmulOf(getElementTypeOrSelf(conv.getInput()), getElementTypeOrSelf(conv.getWeights()));
  if (direct.name.empty())
    return std::nullopt;
  return planWinograd(
      target, direct, matmulOf(pointType(conv), pointType(conv)),
      {typical[0], typical[1], typical[2], weights[1], weights[0], dilations,
       /*isOpen=*/!llvm::all_of(sizes, [](Index size) { return constantOf(size).has_value(); })},
      winograd::largestSafeTile(conv));
}

class WinogradEmitter {
public:
  WinogradEmitter(const Target &target, nn::ConvOp conv, WinogradPlan plan)
      : b(conv), target(target), conv(conv), size(plan.tileSize), points(size + 2), band(plan.band),
        leastTiles(plan.leastTiles), isExact(conv.getAccumulatorType().isInteger()),
        input(View::of(b, conv.getInput())), output(View::of(b, conv.getOutput())),
        bias(View::of(b, conv.getBias())), extras(extraViews(b, conv)) {}

  /// An image of open size may turn out smaller than a tile, or too small to pay.
  void run(DerivedWeights &derived) {
    Index tiles = output.sizes[0] * tilesAlong(0) * tilesAlong(1);
    Index margin =
        b.min(b.min(output.sizes[1] - span(0), output.sizes[2] - span(1)), tiles - leastTiles);
    b.ifLess(margin, b.constant(0), [&] { b.clone(*conv); }, [&] { emitBands(derived, tiles); });
    renameKernel(conv, "winograd_conv");
    conv.erase();
  }

private:
  /// A dilated convolution is a plain one on each of several interleaved grids. So many pixels
  /// along `axis`, 0 for down and 1 for across, hold one tile of each.
  int64_t span(size_t axis) { return size * conv.getDilations()[axis]; }
  Index tilesAlong(size_t axis) {
    return output.sizes[1 + axis].ceilDiv(span(axis)) * conv.getDilations()[axis];
  }

  TileSpan placeAlong(size_t axis, Index number) {
    int64_t dilation = conv.getDilations()[axis];
    TileSpan block = TileSpan::of(b, axis == 0 ? "y" : "x", number.floorDiv(dilation), span(axis),
                                  output.sizes[1 + axis]);
    Index grid = number % dilation;
    bool skips = !equals(block.skip, 0);
    return {block.begin + grid,
            skips ? (block.skip - grid + (dilation - 1)).floorDiv(dilation) : block.skip};
  }

  /// Threads take whole bands, or if there is only one, share each of its three phases.
  void emitBands(DerivedWeights &derived, Index tiles) {
    Index bands = tiles.ceilDiv(band);
    int64_t slots = scratchSlots(target, typicalSize(b.fold(bands)));
    // With the bytes, the two counts of channels tell the type of the weights.
    std::array recipe{points, *constantOf(input.sizes[3]), *constantOf(output.sizes[3])};
    Value filters = derived.get(b, conv.getWeights(), recipe, [&] {
      return createGlobal(b, "weights", winograd::transformWeights(conv, points));
    });
    weights = View::of(b, filters).permute({0, 2, 1});
    View transformed = allocatePlanes("transformed", slots, input.sizes[3], pointType(conv));
    View products = allocatePlanes("products", slots, output.sizes[3], conv.getAccumulatorType());
    View balanced;
    if (!isExact) {
      gains = View::of(b, createGlobal(b, "gains", winograd::channelGains(conv)));
      balanced = allocate("balanced", {slots, band}, b.getI1Type());
    }
    // Bands of equal length leave no short one that reads all the weights for a few tiles.
    Index length = constantOf(tiles)
                       ? b.constant(band)
                       : b.min(tiles.ceilDiv(b.max(bands, b.constant(1))), b.constant(band));

    b.shareOut(b.constant(slots), [&](Index slot, Index endSlot) {
      Index begin = b.let("first_band", (bands * slot).floorDiv(slots));
      View verdicts = balanced ? balanced.at(slot) : View();
      b.nest({{"band", (bands * endSlot).floorDiv(slots) - begin}}, [&](ArrayRef<Index> at) {
        Index first = (begin + at[0]) * length;
        Index count = b.min(tiles - first, length);
        transformInput(transformed.at(slot), verdicts, first, count);
        // A last band multiplies its stale rows as well, since a fixed number of rows is faster.
        multiply(transformed.at(slot), products.at(slot),
                 constantOf(tiles) ? length : b.max(count, b.constant(1)));
        transformOutput(products.at(slot), verdicts, first, count);
      });
    });
  }

  /// Scratch memory, declared ahead of the layer.
  View allocate(StringRef name, ArrayRef<int64_t> shape, Type element) {
    OpBuilder::InsertionGuard guard(b);
    if (auto scope = conv->getParentOfType<loop::ScopeOp>())
      b.setInsertionPoint(scope);
    auto alloc = memref::AllocOp::create(b, MemRefType::get(shape, element));
    setNameHint(alloc, name);
    return View::of(b, alloc);
  }

  /// `[slots, points * points, band, channels]`.
  View allocatePlanes(StringRef name, int64_t slots, Index channels, Type element) {
    int64_t plane = band * constantOf(channels).value_or(0) + kPlaneSkew / elementBytes(element);
    View planes = allocate(name, {slots, points * points, plane}, element);
    planes.sizes.back() = channels;
    planes.insertAxis(2, b.constant(band), channels);
    return planes;
  }

  void multiply(const View &transformed, const View &products, Index rows) {
    Value left = transformed.slice(1, b.constant(0), rows).materialize(b);
    Value right = weights.materialize(b);
    nn::MatmulOp::create(b, left, right, Value(),
                         products.slice(1, b.constant(0), rows).materialize(b));
  }

  /// A tile: its number in the band, and where its outputs lie.
  struct Place {
    Index number, batch;
    TileSpan row, column;
    ArrayRef<int64_t> dilations;

    /// The square of `side` pixels of an image's grid that starts at this tile.
    [[nodiscard]] View in(const View &image, Index side) const {
      View square = image.at(batch).slice(0, row.begin, side).slice(1, column.begin, side);
      for (auto [stride, dilation] : llvm::zip(square.strides, dilations))
        stride = stride * dilation;
      return square;
    }
  };

  void forEachTile(Index first, Index count, function_ref<void(const Place &)> body) {
    Index perRow = tilesAlong(1), perImage = tilesAlong(0) * perRow;
    auto visit = [&](ArrayRef<Index> at) {
      Index tile = first + at[0];
      bool isSingle = equals(output.sizes[0], 1);
      Index within = isSingle ? tile : b.let("within", tile % perImage);
      body({at[0], isSingle ? b.constant(0) : b.let("batch", tile.floorDiv(perImage)),
            placeAlong(0, within.floorDiv(perRow)), placeAlong(1, within % perRow),
            conv.getDilations()});
    };
    b.nest({{"tile", count}}, visit, target.parallel ? 1 : 0);
  }

  /// Runs `body(square, begin, count)` on each vector of channels of a tile's points in `planes`.
  void forEachVector(const View &planes, const Place &place, int64_t lanes,
                     function_ref<void(const View &, Index, Index)> body) {
    Index channels = planes.sizes[2], side = b.constant(points);
    b.nest({{"vector", channels.ceilDiv(lanes)}}, [&](ArrayRef<Index> vector) {
      withPanel(b, vector[0], channels, lanes, lanes, [&](Index n, Index used) {
        View square = planes.permute({1, 0, 2}).at(place.number).slice(1, n, used);
        body(square.expand({{0, 1}, {2}}, {side, side, used}), n, used);
      });
    });
  }

  Value asTileInput(View square) {
    for (int i = 0; i < 2; ++i)
      square.insertAxis(0, b.constant(1), b.constant(1));
    return square.materialize(b);
  }

  void transformInput(const View &planes, const View &balanced, Index first, Index count) {
    auto ratio = static_cast<float>(std::pow(static_cast<double>(points) * mostImbalance(size), 2));
    int64_t lanes = inputTransform(target, conv).limits.channels;
    forEachTile(first, count, [&](const Place &place) {
      View pixels = place.in(input, b.constant(points));
      if (balanced) {
        Value tested = pixels.materialize(b);
        Value isBalanced = loop::IsBalancedOp::create(
            b, b.getI1Type(), tested, gains.materialize(b), b.getF32FloatAttr(ratio));
        balanced.store(b, isBalanced, place.number);
      }
      forEachVector(planes, place, lanes, [&](const View &square, Index n, Index used) {
        Value from = asTileInput(pixels.slice(2, n, used));
        loop::TileOp::create(b, loop::TileKind::WinogradInput, from, Value(), Value(),
                             square.materialize(b))
            .setInputUnsigned(conv.getInputUnsigned());
      });
    });
  }

  void transformOutput(const View &planes, const View &balanced, Index first, Index count) {
    forEachTile(first, count, [&](const Place &place) {
      auto transform = [&](const View &square, Index n, Index used) {
        auto pixels = [&](const View &image) {
          return place.in(image, b.constant(size)).slice(2, n, used);
        };
        Value from = asTileInput(square);
        Value start = isExact ? Value() : bias.slice(0, n, used).materialize(b);
        auto tile = loop::TileOp::create(b, loop::TileKind::WinogradOutput, from, Value(), start,
                                         pixels(output).materialize(b));
        SmallVector<View> operands = llvm::map_to_vector(extras, pixels);
        if (isExact && bias)
          operands.push_back(pixels(bias.broadcast(
              b.getMultiDimIdentityMap(output.rank()).getMinorSubMap(1), output.sizes)));
        copyEpilogue(b, conv, tile, operands);
        if (isExact)
          unscale(tile);
        setSkip(b, tile, place.row, place.column);
      };
      auto transformAll = [&] { forEachVector(planes, place, target.vector.lanes, transform); };
      if (balanced)
        b.ifThen(balanced.load(b, place.number), transformAll, [&] { convolveDirectly(place); });
      else
        transformAll();
    });
  }

  /// Starts the epilogue by dividing out the matrices' scale, and adding the bias as its last
  /// extra.
  void unscale(loop::TileOp tile) {
    OpBuilder::InsertionGuard guard(b);
    Type type = conv.getAccumulatorType();
    if (tile.getEpilogue().empty())
      nn::YieldOp::create(b,
                          b.createBlock(&tile.getEpilogue(), {}, type, b.getLoc())->getArgument(0));
    Block &body = tile.getEpilogue().front();
    b.setInsertionPointToStart(&body);
    Value scaled = body.getArgument(0);
    auto uses = llvm::to_vector(llvm::make_pointer_range(scaled.getUses()));
    auto constant = [&](const APInt &value) {
      return arith::ConstantOp::create(b, b.getIntegerAttr(type, value));
    };
    auto [odd, shift] = winograd::integerScale(points);
    Value sum =
        b.createOrFold<arith::MulIOp>(scaled, constant(APInt(32, odd).multiplicativeInverse()));
    sum = arith::ShRSIOp::create(b, sum, constant(APInt(32, shift)));
    if (bias)
      sum = arith::AddIOp::create(b, sum, body.addArgument(type, b.getLoc()));
    for (OpOperand *use : uses)
      use->set(sum);
  }

  /// Computes the pixels that only this tile writes, a row at a time.
  void convolveDirectly(const Place &place) {
    Index columns = b.max(size - place.column.skip, b.constant(1));
    auto convolveRow = [&](Index row) {
      auto strip = [&](const View &image, int64_t halo) {
        View pixels = place.in(image, b.constant(points))
                          .slice(0, row, b.constant(1 + halo))
                          .slice(1, place.column.skip, columns + halo);
        pixels.insertAxis(0, b.constant(1), image.strides[0]);
        return pixels.materialize(b);
      };
      Value from = strip(input, kKernelSize - 1), to = strip(output, 0);
      nn::ConvOp copy = cloneOnto(
          b, conv, from, to,
          llvm::map_to_vector(extras, [&](const View &extra) { return strip(extra, 0); }));
      copy.removeDilationsAttr();
      mark::kCold.set(copy);
    };
    // The tiles of other grids may have left this one nothing.
    b.ifLess(conv.getDilations()[1] > 1 ? place.column.skip : b.constant(0), b.constant(size),
             [&] { b.forLoop("row", place.row.skip, b.constant(size), 1, convolveRow); });
  }

  LoopBuilder b;
  const Target &target;
  nn::ConvOp conv;
  int64_t size, points, band, leastTiles;
  /// Integers need no test of a tile, and no other way to compute it.
  bool isExact;
  View input, output, bias, weights, gains;
  SmallVector<View> extras;
};

struct TileWinograd : impl::TileWinogradPassBase<TileWinograd> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    if (!target.winograd)
      return;
    SmallVector<nn::ConvOp> convs;
    getOperation().walk([&](nn::ConvOp conv) { convs.push_back(conv); });
    SensitiveBuffers sensitive(getOperation());
    SmallVector<std::pair<nn::ConvOp, WinogradPlan>> chosen;
    for (nn::ConvOp conv : convs) {
      std::optional<WinogradPlan> plan = planFor(target, conv);
      if (!plan)
        continue;
      StringRef reason =
          conv.getAccumulatorType().isF32() ? winograd::whyInaccurate(conv, sensitive) : "";
      if (!reason.empty())
        recordDecline(conv, conv.getLoc(), "runs without Winograd: " + reason);
      else
        chosen.emplace_back(conv, *plan);
    }
    DerivedWeights derived;
    for (auto [conv, plan] : chosen) {
      noteDecision(
          conv.getLoc(),
          llvm::formatv("uses Winograd F({0}x{0}, 3x3), {1} tiles at a time for an L2 of {2} bytes",
                        plan.tileSize, plan.band, target.memory.l2Bytes));
      WinogradEmitter(target, conv, plan).run(derived);
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
