#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "ir/Constants.h"
#include "loop/support/CostModel.h"
#include "loop/support/Epilogue.h"
#include "loop/support/WinogradMatrices.h"
#include "loop/tile/Contraction.h"
#include "loop/tile/FewChannels.h"
#include "loop/tile/Passes.h"
#include "loop/tile/SensitiveBuffers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SmallSet.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TILEWINOGRADPASS
#include "loop/tile/Passes.h.inc"

namespace {

constexpr int64_t kKernelSize = 3;
/// Floats between the planes of a scratch buffer, so that they fall in different cache sets.
constexpr int64_t kPlaneSkew = 16;
/// A tile of finite energy has inputs below 2^64. With weights below this, no product overflows.
constexpr float kLargestWeight = 0x1p40F;
/// A filter of so few magnitudes was written or binarised, and its terms often cancel exactly.
constexpr size_t kFewMagnitudes = 16;

/// How many times the root mean square of a tile's input may be that of a middle pixel. Every
/// output gets an error in proportion to the first, and at these limits that reaches about 1e-4 of
/// an ordinary output. Pretrained ResNets on photographs stay below 3.5.
double mostImbalance(int64_t tileSize) { return tileSize == 4 ? 6 : 16; }

std::optional<WinogradPlan> planFor(const Target &target, nn::ConvOp conv) {
  ArrayRef<int64_t> weights = conv.getWeights().getType().getShape();
  auto isAll = [](ArrayRef<int64_t> values, int64_t expected) {
    return llvm::all_of(values, [&](int64_t value) { return value == expected; });
  };
  std::optional<ConstantData> data = ConstantData::of(conv.getWeights());
  if (!data || conv.getResult() || conv.getLayout() != nn::Layout::NHWC || conv.getGroups() != 1 ||
      !conv.getAccumulatorType().isF32() || conv.getWeightFloat() ||
      !isAll(weights.drop_front(2), kKernelSize) || !isAll(conv.getStrides(), 1) ||
      !isAll(conv.getDilations(), 1) || !isAll(conv.getInputDilations(), 1) ||
      !isAll(conv.getPads(), 0) || !llvm::all_of(data->as<float>(), [](float weight) {
        return std::abs(weight) < kLargestWeight;
      }))
    return std::nullopt;
  // With few channels the transforms cost more than the whole sum along lanes.
  if (sumsFasterAlongLanes(target, weights[0], weights[1] * kKernelSize * kKernelSize))
    return std::nullopt;
  LoopBuilder b(conv);
  auto bounds = llvm::map_to_vector(View::of(b, conv.getOutput()).sizes, [&](Index size) {
    return b.bounds(size).value_or(Interval{});
  });
  if (!equals(View::of(b, conv.getInput()).strides.back(), 1) || weights[0] * weights[1] == 0)
    return std::nullopt;
  Type f32 = b.getF32Type();
  Kernel matmul = KernelTable(target.vector)
                      .forLayer({loop::TileKind::Matmul, f32, f32, f32}, /*canPack=*/true);
  return planWinograd(target, matmul,
                      {bounds[0].max, bounds[1].max, bounds[2].max, weights[1], weights[0],
                       std::min(bounds[1].min, bounds[2].min)});
}

/// Whether ordinary inputs can make a sum of this filter exactly zero, or keep its sums to one
/// sign. Rounding noise would show in either. A filter of zeros alone gives exact zeros either way.
bool hasExactSums(ArrayRef<float> filter) {
  bool hasSign[3] = {};
  llvm::SmallSet<float, kFewMagnitudes + 1> magnitudes;
  for (float weight : filter) {
    hasSign[1 + (weight > 0) - (weight < 0)] = true;
    if (magnitudes.size() <= kFewMagnitudes)
      magnitudes.insert(std::abs(weight));
  }
  auto [hasNegative, hasZero, hasPositive] = hasSign;
  bool isFew = magnitudes.size() <= std::min(kFewMagnitudes, filter.size() / 2);
  return (hasNegative || hasPositive) && (hasZero || hasNegative != hasPositive || isFew);
}

bool hasExactSums(nn::ConvOp conv) {
  ArrayRef<float> weights = ConstantData::of(conv.getWeights())->as<float>();
  int64_t filters = conv.getWeights().getType().getDimSize(0);
  size_t length = weights.size() / filters;
  return llvm::any_of(llvm::seq(filters), [&](int64_t filter) {
    return hasExactSums(weights.slice(filter * length, length));
  });
}

/// How strongly the filters read each input channel: its squared weights, with 1 for the most.
std::vector<float> channelGains(nn::ConvOp conv) {
  int64_t channels = conv.getWeights().getType().getDimSize(1);
  std::vector<double> squares(channels);
  for (auto [i, weight] : llvm::enumerate(ConstantData::of(conv.getWeights())->as<float>()))
    squares[i / (kKernelSize * kKernelSize) % channels] += double{weight} * weight;
  double most = std::max(*llvm::max_element(squares), std::numeric_limits<double>::min());
  std::vector<float> gains;
  gains.reserve(squares.size());
  for (double square : squares)
    gains.push_back(static_cast<float>(square / most));
  return gains;
}

/// Whether some filter reads nothing at one of its taps, or of a channel that other filters read.
/// `loop.is_balanced` may then find a pixel large enough that the filter does not see at all.
bool hasBlindFilter(nn::ConvOp conv) {
  constexpr size_t kTaps = kKernelSize * kKernelSize;
  ArrayRef<float> weights = ConstantData::of(conv.getWeights())->as<float>();
  llvm::BitVector readByAny(conv.getWeights().getType().getDimSize(1));
  size_t fewestChannels = readByAny.size(), length = readByAny.size() * kTaps;
  for (; !weights.empty(); weights = weights.drop_front(length)) {
    llvm::BitVector channels(readByAny.size()), taps(kTaps);
    for (auto [i, weight] : llvm::enumerate(weights.take_front(length))) {
      if (weight == 0)
        continue;
      channels.set(i / kTaps);
      taps.set(i % kTaps);
    }
    if (taps.none())
      continue;
    if (!taps.all())
      return true;
    readByAny |= channels;
    fewestChannels = std::min<size_t>(fewestChannels, channels.count());
  }
  return fewestChannels < readByAny.count();
}

/// Why Winograd could not keep `conv` as accurate as the model needs, or nothing.
StringRef whyInaccurate(nn::ConvOp conv, const SensitiveBuffers &sensitive) {
  if (hasBlindFilter(conv))
    return "its filters skip whole channels or taps, so an outlier could go unnoticed";
  if (sensitive.includesSumsOf(conv) && hasExactSums(conv))
    return "its sums can be exactly zero or keep one sign, and a later comparison, root, logarithm "
           "or division could tell";
  return {};
}

/// `G w G'` for each filter, as `[points * points, output channels, input channels]`.
TypedAttr transformWeights(nn::ConvOp conv, int64_t points) {
  ArrayRef<int64_t> shape = conv.getWeights().getType().getShape();
  ConstantData data = ConstantData::of(conv.getWeights()).value_or(ConstantData());
  ArrayRef<double> g = winograd::weightMatrix(points);
  int64_t filters = shape[0] * shape[1];
  auto fill = [&](MutableArrayRef<char> bytes) {
    auto *planes = reinterpret_cast<float *>(bytes.data());
    for (int64_t i = 0; i < points; ++i) {
      for (int64_t filter = 0; filter < filters; ++filter) {
        const float *w = &data.as<float>()[filter * kKernelSize * kKernelSize];
        std::array<double, kKernelSize> row{};
        for (int64_t x = 0; x < kKernelSize; ++x)
          for (int64_t y = 0; y < kKernelSize; ++y)
            row[x] += g[i * kKernelSize + y] * w[y * kKernelSize + x];
        for (int64_t j = 0; j < points; ++j)
          planes[(i * points + j) * filters + filter] = static_cast<float>(
              std::inner_product(row.begin(), row.end(), &g[j * kKernelSize], 0.0));
      }
    }
  };
  Type real = getElementTypeOrSelf(conv.getWeights());
  return createElements(RankedTensorType::get({points * points, shape[0], shape[1]}, real), fill);
}

class WinogradEmitter {
public:
  WinogradEmitter(const Target &target, nn::ConvOp conv, WinogradPlan plan)
      : b(conv), target(target), conv(conv), size(plan.tileSize), points(size + 2), band(plan.band),
        input(View::of(b, conv.getInput())), output(View::of(b, conv.getOutput())),
        bias(View::of(b, conv.getBias())), extras(extraViews(b, conv)) {}

  /// Threads take whole bands, or if there is only one, share each of its three phases.
  void run(DerivedWeights &derived) {
    Index tiles = output.sizes[0] * output.sizes[1].ceilDiv(size) * output.sizes[2].ceilDiv(size);
    Index bands = tiles.ceilDiv(band);
    int64_t slots = scratchSlots(target, b.bounds(bands).value_or(Interval{}).max);
    Value filters = derived.get(b, conv.getWeights(), {points, *constantOf(input.sizes[3])}, [&] {
      return createGlobal(b, "weights", transformWeights(conv, points));
    });
    weights = View::of(b, filters).permute({0, 2, 1});
    gains = View::of(b, createGlobal(b, "gains", channelGains(conv)));
    View transformed = allocatePlanes("transformed", slots, input.sizes[3]);
    View products = allocatePlanes("products", slots, output.sizes[3]);
    View balanced = allocate("balanced", {slots, band}, b.getI1Type());

    b.shareOut(b.constant(slots), [&](Index slot, Index endSlot) {
      Index begin = b.let("first_band", (bands * slot).floorDiv(slots));
      b.nest({{"band", (bands * endSlot).floorDiv(slots) - begin}}, [&](ArrayRef<Index> at) {
        Index first = (begin + at[0]) * band;
        Index count = b.min(tiles - first, b.constant(band));
        transformInput(transformed.at(slot), balanced.at(slot), first, count);
        multiply(transformed.at(slot), products.at(slot),
                 constantOf(tiles) ? b.constant(band) : count);
        transformOutput(products.at(slot), balanced.at(slot), first, count);
      });
    });
    renameKernel(conv, "winograd_conv");
    conv.erase();
  }

private:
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
  View allocatePlanes(StringRef name, int64_t slots, Index channels) {
    int64_t plane = band * constantOf(channels).value_or(0) + kPlaneSkew;
    View planes = allocate(name, {slots, points * points, plane}, b.getF32Type());
    planes.sizes.back() = channels;
    planes.insertAxis(2, b.constant(band), channels);
    return planes;
  }

  /// A band that is at least half full multiplies its stale rows as well, since a fixed number of
  /// rows is faster, and leaves their products unread.
  void multiply(const View &transformed, const View &products, Index count) {
    auto onRows = [&](Index rows) {
      Value left = transformed.slice(1, b.constant(0), rows).materialize(b);
      Value right = weights.materialize(b);
      nn::MatmulOp::create(b, left, right, Value(),
                           products.slice(1, b.constant(0), rows).materialize(b));
    };
    Index half = b.constant(band / 2);
    b.ifLess(
        half, count, [&] { onRows(b.constant(band)); },
        [&] { onRows(b.max(b.min(count, half), b.constant(1))); });
  }

  /// A tile: its number in the band, and where its outputs lie.
  struct Place {
    Index number, batch;
    TileSpan row, column;

    /// The square of `side` pixels of an image that starts at this tile.
    [[nodiscard]] View in(const View &image, Index side) const {
      return image.at(batch).slice(0, row.begin, side).slice(1, column.begin, side);
    }
  };

  void forEachTile(Index first, Index count, function_ref<void(const Place &)> body) {
    Index perRow = output.sizes[2].ceilDiv(size);
    Index perImage = output.sizes[1].ceilDiv(size) * perRow;
    auto visit = [&](ArrayRef<Index> at) {
      Index tile = first + at[0];
      bool isSingle = equals(output.sizes[0], 1);
      Index within = isSingle ? tile : b.let("within", tile % perImage);
      body({at[0], isSingle ? b.constant(0) : b.let("batch", tile.floorDiv(perImage)),
            TileSpan::of(b, "y", within.floorDiv(perRow), size, output.sizes[1]),
            TileSpan::of(b, "x", within % perRow, size, output.sizes[2])});
    };
    b.nest({{"tile", count}}, visit, target.parallel ? 1 : 0);
  }

  /// Runs `body(square, begin, count)` on each vector of channels of a tile's points in `planes`.
  void forEachVector(const View &planes, const Place &place,
                     function_ref<void(const View &, Index, Index)> body) {
    int64_t lanes = target.vector.lanes;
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
    forEachTile(first, count, [&](const Place &place) {
      View pixels = place.in(input, b.constant(points));
      Value tested = pixels.materialize(b);
      Value isBalanced = loop::IsBalancedOp::create(b, b.getI1Type(), tested, gains.materialize(b),
                                                    b.getF32FloatAttr(ratio));
      balanced.store(b, isBalanced, place.number);
      forEachVector(planes, place, [&](const View &square, Index n, Index used) {
        loop::TileOp::create(b, loop::TileKind::WinogradInput,
                             asTileInput(pixels.slice(2, n, used)), Value(), Value(),
                             square.materialize(b));
      });
    });
  }

  void transformOutput(const View &planes, const View &balanced, Index first, Index count) {
    forEachTile(first, count, [&](const Place &place) {
      auto transform = [&](const View &square, Index n, Index used) {
        auto pixels = [&](const View &image) {
          return place.in(image, b.constant(size)).slice(2, n, used);
        };
        auto tile = loop::TileOp::create(b, loop::TileKind::WinogradOutput, asTileInput(square),
                                         Value(), bias.slice(0, n, used).materialize(b),
                                         pixels(output).materialize(b));
        copyEpilogue(b, conv, tile, llvm::map_to_vector(extras, pixels));
        setSkip(b, tile, place.row, place.column);
      };
      b.ifThen(
          balanced.load(b, place.number), [&] { forEachVector(planes, place, transform); },
          [&] { convolveDirectly(place); });
    });
  }

  /// Computes the pixels that only this tile writes, a row at a time.
  void convolveDirectly(const Place &place) {
    Index columns = b.max(size - place.column.skip, b.constant(1));
    b.forLoop("row", place.row.skip, b.constant(size), 1, [&](Index row) {
      auto strip = [&](const View &image, int64_t halo) {
        return image.slice(0, place.batch, b.constant(1))
            .slice(1, place.row.begin + row, b.constant(1 + halo))
            .slice(2, place.column.begin + place.column.skip, columns + halo)
            .materialize(b);
      };
      mark::kCold.set(cloneOnto(
          b, conv, strip(input, kKernelSize - 1), strip(output, 0),
          llvm::map_to_vector(extras, [&](const View &extra) { return strip(extra, 0); })));
    });
  }

  LoopBuilder b;
  const Target &target;
  nn::ConvOp conv;
  int64_t size, points, band;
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
      if (StringRef reason = whyInaccurate(conv, sensitive); !reason.empty())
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
