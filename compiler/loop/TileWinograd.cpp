#include "dialect/Constants.h"
#include "dialect/Decisions.h"
#include "loop/Contraction.h"
#include "loop/CostModel.h"
#include "loop/Epilogue.h"
#include "loop/Passes.h"
#include "loop/WinogradMatrices.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TILEWINOGRADPASS
#include "loop/Passes.h.inc"

namespace {

constexpr int64_t kKernelSize = 3;
/// Floats between the planes of a scratch buffer, so that they fall in different cache sets.
constexpr int64_t kPlaneSkew = 16;

std::optional<WinogradPlan> planFor(const Target &target, nn::ConvOp conv) {
  ArrayRef<int64_t> weights = conv.getWeights().getType().getShape();
  auto isAll = [](ArrayRef<int64_t> values, int64_t expected) {
    return llvm::all_of(values, [&](int64_t value) { return value == expected; });
  };
  std::optional<ConstantData> data = ConstantData::of(conv.getWeights());
  if (!data || conv.getResult() || conv.getLayout() != nn::Layout::NHWC || conv.getGroups() != 1 ||
      !conv.getAccumulatorType().isF32() || !isAll(weights.drop_front(2), kKernelSize) ||
      !isAll(conv.getStrides(), 1) || !isAll(conv.getDilations(), 1) ||
      !isAll(conv.getInputDilations(), 1) || !isAll(conv.getPads(), 0) ||
      !llvm::all_of(data->as<float>(), [](float weight) { return std::isfinite(weight); }))
    return std::nullopt;
  LoopBuilder b(conv);
  auto bounds = llvm::map_to_vector(View::of(b, conv.getOutput()).sizes, [&](Index size) {
    return b.bounds(size).value_or(Interval{});
  });
  if (!equals(View::of(b, conv.getInput()).strides.back(), 1) || weights[0] * weights[1] == 0)
    return std::nullopt;
  return planWinograd(target, {bounds[0].max, bounds[1].max, bounds[2].max, weights[1], weights[0],
                               std::min(bounds[1].min, bounds[2].min)});
}

/// `G w G'` for each filter, as `[points * points, input channels, output channels]`.
View transformWeights(LoopBuilder &b, nn::ConvOp conv, int64_t points) {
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
  auto type = RankedTensorType::get({points * points, shape[0], shape[1]}, b.getF32Type());
  return View::of(b, createGlobal(b, "weights", createElements(type, fill))).permute({0, 2, 1});
}

class WinogradEmitter {
public:
  WinogradEmitter(const Target &target, nn::ConvOp conv, WinogradPlan plan)
      : b(conv), target(target), conv(conv), size(plan.tileSize), points(size + 2), band(plan.band),
        input(View::of(b, conv.getInput())), output(View::of(b, conv.getOutput())),
        bias(View::of(b, conv.getBias())), extras(extraViews(b, conv)) {}

  /// Threads take whole bands, or if there is only one, share each of its three phases.
  void run() {
    Index tiles = output.sizes[0] * output.sizes[1].ceilDiv(size) * output.sizes[2].ceilDiv(size);
    Index bands = tiles.ceilDiv(band);
    int64_t slots = scratchSlots(target, b.bounds(bands).value_or(Interval{}).max);
    View weights = transformWeights(b, conv, points);
    View transformed = allocatePlanes("transformed", slots, input.sizes[3]);
    View products = allocatePlanes("products", slots, output.sizes[3]);
    auto flags = memref::AllocaOp::create(b, MemRefType::get({slots}, b.getI1Type()));
    setNameHint(flags, "all_finite");
    View allFinite = View::of(b, flags);
    Value yes = arith::ConstantIntOp::create(b, 1, 1);
    for (int64_t slot = 0; slot < slots; ++slot)
      allFinite.store(b, yes, b.constant(slot));

    b.shareOut(b.constant(slots), [&](Index slot, Index endSlot) {
      Index begin = b.let("first_band", (bands * slot).floorDiv(slots));
      b.nest({{"band", (bands * endSlot).floorDiv(slots) - begin}}, [&](ArrayRef<Index> at) {
        Index number = begin + at[0];
        Index count = b.min(tiles - number * band, b.constant(band));
        transformInput(transformed.at(slot), number * band, count);
        checkFinite(transformed.at(slot), count, allFinite.at(slot));
        // A short last band multiplies stale rows as well, and leaves their products unread.
        Value planes = transformed.at(slot).materialize(b);
        Value filters = weights.materialize(b);
        nn::MatmulOp::create(b, planes, filters, Value(), products.at(slot).materialize(b));
        transformOutput(products.at(slot), number * band, count);
      });
    });
    renameKernel(conv, "winograd_conv");

    Value isFinite = allFinite.load(b, b.constant(0));
    for (int64_t slot = 1; slot < slots; ++slot)
      isFinite = arith::AndIOp::create(b, isFinite, allFinite.load(b, b.constant(slot)));
    b.ifThen(arith::XOrIOp::create(b, isFinite, yes), [&] {
      conv->setAttr(loop::kColdAttr, b.getUnitAttr());
      conv->moveBefore(b.getBlock()->getTerminator());
    });
  }

private:
  /// `[slots, points * points, band, channels]`, declared ahead of the layer.
  View allocatePlanes(StringRef name, int64_t slots, Index channels) {
    OpBuilder::InsertionGuard guard(b);
    if (auto scope = conv->getParentOfType<loop::ScopeOp>())
      b.setInsertionPoint(scope);
    int64_t plane = band * constantOf(channels).value_or(0) + kPlaneSkew;
    auto alloc = memref::AllocOp::create(
        b, MemRefType::get({slots, points * points, plane}, b.getF32Type()));
    setNameHint(alloc, name);
    View planes = View::of(b, alloc);
    planes.sizes.back() = channels;
    planes.insertAxis(2, b.constant(band), channels);
    return planes;
  }

  /// Every input pixel reaches one of the four corner points.
  void checkFinite(const View &planes, Index count, const View &flag) {
    Value isFinite = flag.load(b, {});
    for (int64_t corner : {int64_t{0}, points - 1, points * (points - 1), points * points - 1}) {
      Value plane =
          loop::PointerOp::create(b, planes.root, b.value(planes.offsetOf(b.constant(corner))));
      Value finite =
          loop::AllFiniteOp::create(b, b.getI1Type(), plane, b.value(count * planes.sizes[2]));
      isFinite = arith::AndIOp::create(b, isFinite, finite);
    }
    flag.store(b, isFinite, {});
  }

  struct Place {
    Index batch;
    TileSpan row, column;
    Index n, count;

    /// The square of `side` pixels of an image that starts at this tile.
    [[nodiscard]] View in(const View &image, Index side) const {
      return image.at(batch)
          .slice(0, row.begin, side)
          .slice(1, column.begin, side)
          .slice(2, n, count);
    }
  };

  /// Runs `body` on each vector of channels of each tile of a band, with its points in `planes`.
  void forEachVector(const View &planes, Index first, Index count,
                     function_ref<void(const Place &, const View &)> body) {
    int64_t lanes = target.vector.lanes;
    Index channels = planes.sizes[2];
    Index perRow = output.sizes[2].ceilDiv(size);
    Index perImage = output.sizes[1].ceilDiv(size) * perRow;
    auto visitTile = [&](ArrayRef<Index> at) {
      Index tile = first + at[0];
      bool isSingle = equals(output.sizes[0], 1);
      Index within = isSingle ? tile : b.let("within", tile % perImage);
      Place place{isSingle ? b.constant(0) : b.let("batch", tile.floorDiv(perImage)),
                  TileSpan::of(b, "y", within.floorDiv(perRow), size, output.sizes[1]),
                  TileSpan::of(b, "x", within % perRow, size, output.sizes[2])};
      b.nest({{"vector", channels.ceilDiv(lanes)}}, [&](ArrayRef<Index> vector) {
        withPanel(b, vector[0], channels, lanes, lanes, [&](Index n, Index used) {
          place.n = n;
          place.count = used;
          View square = planes.permute({1, 0, 2}).at(at[0]).slice(1, n, used);
          body(place, square.expand({{0, 1}, {2}}, {b.constant(points), b.constant(points), used}));
        });
      });
    };
    b.nest({{"tile", count}}, visitTile, target.parallel ? 1 : 0);
  }

  Value asTileInput(View square) {
    for (int i = 0; i < 2; ++i)
      square.insertAxis(0, b.constant(1), b.constant(1));
    return square.materialize(b);
  }

  void transformInput(const View &planes, Index first, Index count) {
    forEachVector(planes, first, count, [&](const Place &place, const View &square) {
      loop::TileOp::create(b, loop::TileKind::WinogradInput,
                           asTileInput(place.in(input, b.constant(points))), Value(), Value(),
                           square.materialize(b));
    });
  }

  void transformOutput(const View &planes, Index first, Index count) {
    forEachVector(planes, first, count, [&](const Place &place, const View &square) {
      auto pixels = [&](const View &image) { return place.in(image, b.constant(size)); };
      auto tile = loop::TileOp::create(b, loop::TileKind::WinogradOutput, asTileInput(square),
                                       Value(), bias.slice(0, place.n, place.count).materialize(b),
                                       pixels(output).materialize(b));
      copyEpilogue(b, conv, tile, llvm::map_to_vector(extras, pixels));
      setSkip(b, tile, place.row, place.column);
    });
  }

  LoopBuilder b;
  const Target &target;
  nn::ConvOp conv;
  int64_t size, points, band;
  View input, output, bias;
  SmallVector<View> extras;
};

struct TileWinograd : impl::TileWinogradPassBase<TileWinograd> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    if (!target.winograd)
      return;
    SmallVector<nn::ConvOp> convs;
    getOperation().walk([&](nn::ConvOp conv) { convs.push_back(conv); });
    for (nn::ConvOp conv : convs)
      if (std::optional<WinogradPlan> plan = planFor(target, conv)) {
        noteDecision(
            conv.getLoc(),
            llvm::formatv(
                "uses Winograd F({0}x{0}, 3x3), {1} tiles at a time for an L2 of {2} bytes",
                plan->tileSize, plan->band, target.memory.l2Bytes));
        WinogradEmitter(target, conv, *plan).run();
      }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
