#include "analysis/Decisions.h"
#include "analysis/Sums.h"
#include "ir/Projection.h"
#include "loop/support/BlockedSum.h"
#include "loop/support/CostModel.h"
#include "loop/tile/Passes.h"

#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_SPLITLONGSUMSPASS
#include "loop/tile/Passes.h.inc"

namespace {

constexpr int64_t kBlockTerms = 256;
/// Where neighbouring results read neighbouring terms, this many vectors of them are summed at
/// once.
constexpr int64_t kRunVectors = 16;

class SumSplitter {
public:
  SumSplitter(const Target &target, linalg::LinalgOp op) : b(op), target(target), op(op) {
    Indices sizes;
    for (Value operand : op->getOperands()) {
      views.push_back(View::of(b, operand));
      sizes.append(views.back().sizes);
    }
    extents = b.apply(op.getShapesToLoopsMap(), sizes);
    op.getParallelDims(kept);
    op.getReductionDims(reduced);
  }

  void run() {
    Index terms = b.product(extentsOf(reduced));
    if (b.isAtMost(terms, b.constant(kLongestPlainSum)))
      return;
    b.ifLess(b.constant(kLongestPlainSum), terms, [&] { emitResults(); }, [&] { b.clone(*op); });
    noteDecision(op.getLoc(), llvm::formatv("sums more than {0} terms in blocks of {1}",
                                            kLongestPlainSum, kBlockTerms));
    op.erase();
  }

private:
  Indices extentsOf(ArrayRef<unsigned> loops) {
    return llvm::map_to_vector(loops, [&](unsigned loop) { return extents[loop]; });
  }

  int64_t largest(Index index) { return b.bounds(index).value_or(Interval{0, INT64_MAX}).max; }

  /// Visits the results one by one, or in runs along the innermost loop if that is a parallel one.
  void emitResults() {
    unsigned innermost = extents.size() - 1;
    while (equals(extents[innermost], 1))
      --innermost;
    bool hasRuns = llvm::is_contained(kept, innermost);
    int64_t width = hasRuns ? std::clamp<int64_t>(largest(extents[innermost]), 1,
                                                  kRunVectors * target.vector.lanes)
                            : 1;
    SmallVector<LoopRange> ranges;
    for (unsigned loop : kept)
      ranges.push_back({"i", extents[loop].ceilDiv(loop == innermost ? width : 1)});
    auto visit = [&](ArrayRef<Index> at) {
      Indices begins(extents.size(), b.constant(0)), counts(extents.size(), b.constant(1));
      for (auto [loop, position] : llvm::zip(kept, at))
        begins[loop] = position;
      begins[innermost] = begins[innermost] * width;
      if (hasRuns)
        counts[innermost] = equals(extents[innermost] % width, 0)
                                ? b.constant(width)
                                : b.min(extents[innermost] - begins[innermost], b.constant(width));
      emitRun(begins, counts, width);
    };
    double cycles = static_cast<double>(largest(b.product(extents))) *
                    static_cast<double>(op.getBlock()->getOperations().size()) /
                    static_cast<double>(target.vector.lanes);
    b.nest(ranges, visit, isWorthThreads(target, cycles) ? ranges.size() : 0);
  }

  /// The part of an operand that a box of iterations touches.
  View partOf(size_t operand, ArrayRef<Index> begins, ArrayRef<Index> counts) {
    View view = views[operand];
    for (auto [axis, result] : llvm::enumerate(op.getIndexingMapsArray()[operand].getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(result))
        view = view.slice(axis, begins[loop.getPosition()], counts[loop.getPosition()]);
    return view;
  }

  void emitRun(Indices begins, Indices counts, int64_t width) {
    auto slots = memref::AllocaOp::create(b, MemRefType::get({width}, b.getF32Type()));
    setNameHint(slots, "sums");
    View output = partOf(views.size() - 1, begins, counts);
    View sums = View::dense(b, slots, output.sizes);
    Value zero = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
    auto sumBlock = [&](ArrayRef<Index> firsts, ArrayRef<Index> lengths) {
      for (auto [loop, first, length] : llvm::zip(reduced, firsts, lengths))
        std::tie(begins[loop], counts[loop]) = std::pair(first, length);
      b.nest({{"n", b.constant(width)}},
             [&](ArrayRef<Index> n) { View::of(b, slots).store(b, zero, n); });
      SmallVector<Value> operands;
      for (size_t input = 0; input + 1 < views.size(); ++input)
        operands.push_back(partOf(input, begins, counts).materialize(b));
      operands.push_back(sums.materialize(b));
      auto offsets = llvm::map_to_vector(begins, [&](Index begin) { return b.fold(begin); });
      auto block = cast<linalg::LinalgOp>(b.clone(*op));
      block->setOperands(operands);
      linalg::offsetIndices(b, block, offsets);
    };
    sumInBlocks(b, slots, extentsOf(reduced), kBlockTerms, sumBlock);
    b.nest(llvm::map_to_vector(output.sizes, [](Index size) { return LoopRange{"n", size}; }),
           [&](ArrayRef<Index> at) {
             Value initial = output.load(b, at);
             output.store(b, arith::AddFOp::create(b, initial, sums.load(b, at)), at);
           });
  }

  LoopBuilder b;
  const Target &target;
  linalg::LinalgOp op;
  /// The inputs, then the output.
  SmallVector<View> views;
  Indices extents;
  SmallVector<unsigned> kept, reduced;
};

struct SplitLongSums : impl::SplitLongSumsPassBase<SplitLongSums> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    SmallVector<linalg::LinalgOp> sums;
    getOperation().walk([&](linalg::LinalgOp op) {
      if (isFloatSum(op) && llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>) &&
          llvm::all_of(op.getIndexingMapsArray(), isProjection))
        sums.push_back(op);
    });
    for (linalg::LinalgOp op : sums)
      SumSplitter(target, op).run();
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
