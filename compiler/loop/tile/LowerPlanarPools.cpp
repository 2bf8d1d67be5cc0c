#include "analysis/Decisions.h"
#include "analysis/Pools.h"
#include "ir/LibraryCall.h"
#include "loop/support/CostModel.h"
#include "loop/support/Epilogue.h"
#include "loop/tile/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERPLANARPOOLSPASS
#include "loop/tile/Passes.h.inc"

namespace {

/// Columns of the input, and whole planes, whose partial results are on the stack at once.
constexpr int64_t kStagedColumns = 512, kStagedPlanes = 32;

class PlanarPool {
public:
  PlanarPool(const Target &target, nn::PoolOp pool)
      : b(pool), target(target), pool(pool), type(pool.getAccumulatorType()),
        input(View::of(b, pool.getInput())), output(View::of(b, pool.getOutput())),
        extras(extraViews(b, pool)) {}

  void run() {
    noteDecision(pool.getLoc(), "pools each plane as it lies, with vectors along its rows");
    auto elements = static_cast<double>(b.bounds(b.product(input.sizes)).value_or(Interval{}).max);
    bool threads = isWorthThreads(target, elements / static_cast<double>(target.vector.lanes));
    if (pool.getWindow())
      slideWindow(threads);
    else
      reducePlanes(threads);
    pool.erase();
  }

private:
  arith::AtomicRMWKind kind() {
    using enum arith::AtomicRMWKind;
    if (pool.getKind() == nn::PoolKind::Sum)
      return type.isF32() ? addf : addi;
    if (type.isF32())
      return maximumf;
    return pool.getInputUnsigned() ? maxu : maxs;
  }

  Value neutral() { return arith::getIdentityValue(kind(), type, b, b.getLoc()); }

  /// `sofar` may be null.
  Value combine(Value sofar, Value next) {
    return sofar ? arith::getReductionOp(kind(), b, b.getLoc(), sofar, next) : next;
  }

  Value termOf(Value element) {
    Value term = convertScalarToDtype(b, b.getLoc(), element, type, pool.getInputUnsigned());
    if (pool.getKind() == nn::PoolKind::Max || pool.getInputZeroPoint() == 0)
      return term;
    return arith::SubIOp::create(b, term,
                                 arith::ConstantIntOp::create(b, type, pool.getInputZeroPoint()));
  }

  View stage(int64_t count) {
    auto slots = memref::AllocaOp::create(b, MemRefType::get({count}, type));
    setNameHint(slots, "partial");
    return View::of(b, slots);
  }

  void vectorLoop(Index begin, Index end, function_ref<void(Index)> body) {
    if (!b.isAtMost(end, begin))
      mark::kVectorize.set(b.forLoop("n", begin, end, 1, body));
  }

  void finish(Value sum, ArrayRef<Index> at) {
    output.store(b, applyEpilogue(b, pool, sum, extras, at), at);
  }

  /// The reduction is left for the passes that split long sums and lower reductions.
  void reducePlanes(bool threads) {
    Index zero = b.constant(0);
    Index planes = input.sizes[1];
    auto visit = [&](ArrayRef<Index> at) {
      Index first = at[1] * kStagedPlanes;
      Index count = equals(planes % kStagedPlanes, 0)
                        ? b.constant(kStagedPlanes)
                        : b.min(planes - first, b.constant(kStagedPlanes));
      View sums = stage(kStagedPlanes).slice(0, zero, count);
      vectorLoop(zero, count, [&](Index n) { sums.store(b, neutral(), n); });
      Value terms = input.at(at[0]).slice(0, first, count).materialize(b);
      AffineMap identity = b.getMultiDimIdentityMap(3);
      using enum utils::IteratorType;
      linalg::GenericOp::create(
          b, terms, sums.materialize(b), ArrayRef<AffineMap>{identity, identity.getMajorSubMap(1)},
          ArrayRef<utils::IteratorType>{parallel, reduction, reduction},
          [&](OpBuilder &, Location, ValueRange elements) {
            linalg::YieldOp::create(b, combine(elements[1], termOf(elements[0])));
          });
      vectorLoop(zero, count,
                 [&](Index n) { finish(sums.load(b, n), {at[0], first + n, zero, zero}); });
    };
    b.nest({{"batch", input.sizes[0]}, {"planes", planes.ceilDiv(kStagedPlanes)}}, visit,
           threads ? 2 : 0);
  }

  /// Combines the rows of `plane` under output row `y`, in `count` columns from `start`.
  void combineRows(const View &plane, Index y, Index start, Index count, const View &combined) {
    Index zero = b.constant(0);
    SmallVector<std::pair<Index, Value>> rows;
    for (int64_t tap : llvm::seq(pool.getWindow()->front())) {
      Index row = y * pool.getStrides()[0] + tap * pool.getDilations()[0] - pool.getPads()[0];
      Index inside = b.max(b.min(row, plane.sizes[0] - 1), zero);
      Value isInside;
      if (inside != row)
        isInside =
            arith::CmpIOp::create(b, arith::CmpIPredicate::eq, b.value(inside), b.value(row));
      rows.emplace_back(inside, isInside);
    }
    Index begin = b.min(b.max(-start, zero), count);
    Index end = b.max(b.min(plane.sizes[1] - start, count), begin);
    // An image with no rows has none to read in place of the padding.
    if (!b.isAtMost(b.constant(1), plane.sizes[0]))
      end = b.max(b.min(end, plane.sizes[0] * (2 * kStagedColumns)), begin);
    for (auto [from, to] : {std::pair(zero, begin), std::pair(end, count)})
      if (!b.isAtMost(to, from))
        b.forLoop("n", from, to, 1, [&](Index n) { combined.store(b, neutral(), n); });
    vectorLoop(begin, end, [&](Index n) {
      Value sum;
      for (auto [row, isInside] : rows) {
        Value term = termOf(plane.load(b, {row, start + n}));
        sum = combine(sum, isInside ? arith::SelectOp::create(b, isInside, term, neutral()) : term);
      }
      combined.store(b, sum, n);
    });
  }

  /// A window is separable: first down its columns, and then along the row that results.
  void slideWindow(bool threads) {
    int64_t taps = pool.getWindow()->back();
    int64_t stride = pool.getStrides()[1];
    int64_t dilation = pool.getDilations()[1];
    int64_t overhang = (taps - 1) * dilation + 1 - stride;
    Index width = output.sizes[3];
    int64_t run = kStagedColumns / stride;
    auto visit = [&](ArrayRef<Index> at) {
      Index first = at[3] * run;
      Index count = b.min(width - first, b.constant(run));
      View combined = stage(run * stride + overhang);
      combineRows(input.at(at.take_front(2)), at[2], first * stride - pool.getPads()[1],
                  count * stride + overhang, combined);
      vectorLoop(b.constant(0), count, [&](Index n) {
        Value sum;
        for (int64_t tap : llvm::seq(taps))
          sum = combine(sum, combined.load(b, n * stride + tap * dilation));
        finish(sum, {at[0], at[1], at[2], first + n});
      });
    };
    b.nest({{"batch", output.sizes[0]},
            {"plane", output.sizes[1]},
            {"y", output.sizes[2]},
            {"run", width.ceilDiv(run)}},
           visit, threads ? 3 : 0);
  }

  LoopBuilder b;
  const Target &target;
  nn::PoolOp pool;
  Type type;
  View input, output;
  SmallVector<View> extras;
};

struct LowerPlanarPools : impl::LowerPlanarPoolsPassBase<LowerPlanarPools> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    getOperation().walk([&](nn::PoolOp pool) {
      if (!pool.getResult() && !LibraryCall::marks(pool) && suitsPlanes(pool))
        PlanarPool(target, pool).run();
    });
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
