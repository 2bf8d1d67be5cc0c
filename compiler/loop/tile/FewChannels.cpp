#include "loop/tile/FewChannels.h"

#include "analysis/Decisions.h"
#include "ir/Constants.h"
#include "loop/support/CostModel.h"
#include "loop/support/Epilogue.h"
#include "loop/tile/PackWeights.h"
#include "target/Kernels.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Enough sums at a time to hide the latency of each, on any vector unit.
constexpr int64_t kPixelsAtOnce = 8;
/// The kernel unrolls its loop over the runs of a window.
constexpr int64_t kMostRuns = 16;

class LaneEmitter {
public:
  LaneEmitter(LoopBuilder &b, const Target &target, DerivedWeights &packed,
              nn::AccumulatingOpInterface op, Contraction c)
      : b(b), target(target), packed(packed), op(op), c(std::move(c)), lanes(target.vector.lanes) {}

  LogicalResult run() {
    if (!findShape())
      return failure();
    noteDecision(op.getLoc(),
                 llvm::formatv("has {0} channels, so its vectors run along the sum", channels));
    View weights = isPacked ? inOrderOfInput() : c.weights;
    int64_t whole = depth / lanes;
    parts.push_back(partOf(weights, 0, whole, lanes));
    if (depth % lanes != 0)
      parts.push_back(partOf(weights, whole * lanes, 1, depth % lanes));

    Index columns = c.output.sizes[outerRank - 1];
    int64_t most =
        std::clamp<int64_t>(b.bounds(columns).value_or(Interval{1, 1}).max, 1, kPixelsAtOnce);
    b.ifLess(columns, b.constant(most), [&] { emitLoops(1); }, [&] { emitLoops(most); });
    return success();
  }

private:
  /// Some vectors of each run, as the operands of a depthwise tile after the outer dimensions. The
  /// weights have one more, for the output's channels.
  struct Part {
    View input, weights;
    int64_t lanes;
  };

  /// The reduction must be a few *runs* of adjacent inputs.
  bool findShape() {
    outerRank = c.normalizeOuterAxes(b, 1);
    ArrayRef<Index> window = ArrayRef(c.input.sizes).take_back(3);
    channels = constantOf(c.output.sizes.back()).value_or(lanes);
    runs = constantOf(window[0] * window[1]).value_or(0);
    depth = constantOf(window[2]).value_or(0);
    runAxis = equals(window[0], 1) ? 1 : 0;
    isPacked = canPack(c.weights, outerRank);
    kernel = KernelTable(target.vector)
                 .forLayer({loop::TileKind::Depthwise, c.input.elementType(),
                            c.weights.elementType(), op.getAccumulatorType()},
                           isPacked);
    return kernel.usesRegisters && equals(window[1 - runAxis], 1) && runs <= kMostRuns &&
           depth >= lanes && equals(c.input.strides.back(), 1) &&
           (isPacked || equals(c.weights.strides[outerRank + 3], 1)) &&
           sumsFasterAlongLanes(target, channels, runs * depth / kernel.weights.group);
  }

  /// The weights with each run adjacent, as a constant that only packing reads.
  View inOrderOfInput() {
    View weights = packWeights(b, packed, c.weights, outerRank,
                               {.width = 1,
                                .group = 1,
                                .readsLastGroupBackwards = false,
                                .elementType = c.weights.elementType()});
    weights.eraseAxis(weights.rank() - 1);
    return weights;
  }

  Part partOf(const View &weights, int64_t begin, int64_t vectors, int64_t used) {
    Index zero = b.constant(0), one = b.constant(1);
    auto outerOf = [&](const View &view, size_t rank) {
      return View{view.root, view.offset + begin, Indices(ArrayRef(view.sizes).take_front(rank)),
                  Indices(ArrayRef(view.strides).take_front(rank))};
    };
    Index vector = b.constant(lanes);
    Part part{outerOf(c.input, outerRank), outerOf(weights, outerRank + 1), used};
    part.input.sizes.append({b.constant(vectors), b.constant(runs), b.constant(used)});
    part.input.strides.append({vector, c.input.strides[outerRank + runAxis], one});
    Index runStride = weights.strides[outerRank + 1 + runAxis];
    if (!isPacked) {
      part.weights.sizes.append(
          {one, b.constant(runs), b.constant(vectors), b.constant(used), one});
      part.weights.strides.append({zero, runStride, vector, one, one});
      return part;
    }
    part.weights.sizes.append({b.constant(used), one, b.constant(runs), b.constant(vectors), one});
    part.weights.strides.append({one, zero, runStride, vector, one});
    part.weights = packWeights(b, packed, part.weights, outerRank + 1,
                               {.width = lanes,
                                .group = kernel.weights.group,
                                .readsLastGroupBackwards = false,
                                .elementType = kernel.weights.stored.in(b.getContext())});
    part.weights.eraseAxis(outerRank + 1);
    return part;
  }

  void emitLoops(int64_t pixels) {
    ArrayRef<Index> outer = ArrayRef(c.output.sizes).take_front(outerRank);
    auto ranges = llvm::map_to_vector(outer, [](Index size) { return LoopRange{"batch", size}; });
    ranges.back() = {"tile", outer.back().ceilDiv(pixels)};
    auto sums = static_cast<double>(b.bounds(b.product(c.output.sizes)).value_or(Interval{}).max);
    double cycles = sums * static_cast<double>(runs * depth) / static_cast<double>(lanes);
    auto body = [&](ArrayRef<Index> at) {
      emitPixels(at.drop_back(), TileSpan::of(b, "x", at.back(), pixels, outer.back()), pixels);
    };
    b.nest(ranges, body, isWorthThreads(target, cycles) ? ranges.size() : 0);
  }

  View onStack(StringRef name, ArrayRef<int64_t> shape) {
    auto slots = memref::AllocaOp::create(b, MemRefType::get(shape, op.getAccumulatorType()));
    setNameHint(slots, name);
    return View::of(b, slots);
  }

  void emitPixels(ArrayRef<Index> batch, TileSpan span, int64_t pixels) {
    Index zero = b.constant(0), count = b.constant(pixels);
    auto pixelsOf = [&](const View &view) { return view.at(batch).slice(0, span.begin, count); };
    int64_t used = lanes + depth % lanes;
    View partial = onStack("partial", {1, pixels, std::ssize(parts) * lanes});
    View totals = onStack("totals", {pixels});
    b.nest({{"n", b.constant(channels)}}, [&](ArrayRef<Index> n) {
      for (auto [i, part] : llvm::enumerate(parts)) {
        View input = pixelsOf(part.input);
        input.insertAxis(0, b.constant(1), zero);
        Value from = input.materialize(b);
        Value weights = part.weights.at(batch).at({zero, n[0]}).materialize(b);
        View to = partial.slice(2, b.constant(lanes) * i, b.constant(part.lanes));
        auto tile = loop::TileOp::create(b, loop::TileKind::Depthwise, from, weights, Value(),
                                         to.materialize(b));
        tile.setInputUnsigned(op.getInputUnsigned());
      }
      b.nest({{"column", count}}, [&](ArrayRef<Index> column) {
        Value start = c.bias ? pixelsOf(c.bias).load(b, {zero, n[0]})
                             : arith::ConstantOp::create(b, b.getZeroAttr(totals.elementType()));
        totals.store(b, addLanes(partial.at({zero, column[0]}), used, start), column);
      });
      auto extras = llvm::map_to_vector(c.extras, pixelsOf);
      auto finish = [&](Index first) {
        mark::kVectorize.set(b.forLoop("column", first, count, 1, [&](Index column) {
          Indices at{column, n[0]};
          Value result = applyEpilogue(b, op, totals.load(b, column), extras, at);
          pixelsOf(c.output).store(b, result, at);
        }));
      };
      b.ifLess(zero, span.skip, [&] { finish(span.skip); }, [&] { finish(zero); });
    });
  }

  Value addLanes(const View &partial, int64_t used, Value start) {
    scf::ForOp loop = b.carryingLoop(
        "lane", b.constant(0), b.constant(used), 1, start, [&](Index lane, ValueRange sum) {
          using Kind = arith::AtomicRMWKind;
          return SmallVector<Value, 1>{
              arith::getReductionOp(start.getType().isF32() ? Kind::addf : Kind::addi, b,
                                    b.getLoc(), sum.front(), partial.load(b, lane))};
        });
    mark::kVectorize.set(loop);
    return loop.getResult(0);
  }

  LoopBuilder &b;
  const Target &target;
  DerivedWeights &packed;
  nn::AccumulatingOpInterface op;
  Contraction c;
  Kernel kernel{};
  SmallVector<Part, 2> parts;
  size_t outerRank = 0, runAxis = 0;
  int64_t lanes, channels = 0, runs = 0, depth = 0;
  bool isPacked = false;
};

} // namespace

bool sumsFasterAlongLanes(const Target &target, int64_t channels, int64_t steps) {
  // A step loads a whole vector for one sum, and adding the lanes takes as long as a few steps.
  constexpr double kStepCost = 1.25, kStepsToAddLanes = 10;
  // A serial core has kernels for narrow tiles, and a fast memory takes whole panels.
  if (target.vector.serial || target.fastMemory.bytes > 0)
    return false;
  auto all = static_cast<double>(steps);
  double each = all * kStepCost / static_cast<double>(target.vector.lanes) + kStepsToAddLanes;
  return static_cast<double>(channels) * each < all;
}

LogicalResult emitAlongLanes(LoopBuilder &b, const Target &target, DerivedWeights &packed,
                             nn::AccumulatingOpInterface op, Contraction contraction) {
  if (contraction.kind != loop::TileKind::Matmul || contraction.weightZeroPoints ||
      op.getInputZeroPoint() != 0 || mark::kCold.isOn(op) ||
      constantOf(contraction.output.sizes.back()).value_or(INT64_MAX) >= target.vector.lanes)
    return failure();
  return LaneEmitter(b, target, packed, op, std::move(contraction)).run();
}

} // namespace ferrule
