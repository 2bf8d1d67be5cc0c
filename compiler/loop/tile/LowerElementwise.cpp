#include "ir/Constants.h"
#include "ir/Marks.h"
#include "ir/Projection.h"
#include "loop/support/CostModel.h"
#include "loop/tile/ElementwiseNest.h"
#include "loop/tile/Passes.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERELEMENTWISEPASS
#include "loop/tile/Passes.h.inc"

namespace {

void lowerCopy(const Target &target, memref::CopyOp copy) {
  LoopBuilder b(copy);
  ElementwiseNest nest(b, target, {View::of(b, copy.getTarget()), View::of(b, copy.getSource())});
  if (nest.suitsLibrary())
    nest.forEachSlice(1, 1, [&](ArrayRef<View> runs) {
      Value source = runs[1].materialize(b);
      memref::CopyOp::create(b, source, runs[0].materialize(b));
    });
  else
    nest.forEachElement(1, nullptr);
}

/// Whether every byte of `value` is the same, so that `memset` can write it.
bool isRepeatedByte(Value value) {
  APInt bits;
  return matchPattern(value, m_PosZeroFloat()) ||
         (matchPattern(value, m_ConstantInt(&bits)) && (bits.isZero() || bits.getBitWidth() == 8));
}

void lowerFill(const Target &target, linalg::FillOp fill) {
  LoopBuilder b(fill);
  ElementwiseNest nest(b, target, {View::of(b, fill.output())});
  if (nest.suitsLibrary() && isRepeatedByte(fill.value()))
    nest.forEachSlice(1, 1, [&](ArrayRef<View> runs) {
      linalg::FillOp::create(b, fill.value(), runs[0].materialize(b));
    });
  else
    nest.forEachElement(1, [&](ArrayRef<Value>) { return fill.value(); });
}

bool hasStridedOperands(linalg::LinalgOp op) {
  return op.getNumDpsInits() == 1 &&
         llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>) &&
         llvm::all_of(op.getIndexingMapsArray(), isProjection);
}

bool isPlainElementwise(linalg::LinalgOp op) {
  return op.getNumReductionLoops() == 0 &&
         !op.payloadUsesValueFromOperand(op.getDpsInitOperand(0)) &&
         op.getIndexingMapsArray().back().isPermutation();
}

/// The operands of `op` as seen from its loops. Each loop whose position the body reads becomes one
/// more input, with an argument of the body.
SmallVector<View> takeOperands(LoopBuilder &b, linalg::LinalgOp op) {
  auto views = llvm::map_to_vector(op->getOperands(), [&](Value v) { return View::of(b, v); });
  Indices sizes;
  for (const View &view : views)
    sizes.append(view.sizes);
  Indices extents = b.apply(op.getShapesToLoopsMap(), sizes);
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  // The output's sizes are the ones to trust where two formulas give the same size.
  for (auto [result, size] : llvm::zip(maps.back().getResults(), views.back().sizes))
    if (auto loop = dyn_cast<AffineDimExpr>(result))
      extents[loop.getPosition()] = size;
  for (auto [view, map] : llvm::zip(views, maps))
    view = view.broadcast(map, extents);
  op.getBlock()->walk([&](linalg::IndexOp index) {
    unsigned place = views.size() - 1;
    index.replaceAllUsesWith(
        op.getBlock()->insertArgument(place, b.getIndexType(), index.getLoc()));
    views.insert(views.begin() + place, positionsAlong(b, extents, index.getDim()));
    index.erase();
  });
  return views;
}

/// Loops in the order of the output's dimensions, so that it is written in order.
void lowerElementwise(const Target &target, linalg::LinalgOp op) {
  LoopBuilder b(op);
  auto order = llvm::map_to_vector(
      op.getIndexingMapsArray().back().getResults(),
      [](AffineExpr loop) -> int64_t { return cast<AffineDimExpr>(loop).getPosition(); });
  auto views = llvm::map_to_vector(takeOperands(b, op),
                                   [&](const View &view) { return view.permute(order); });
  std::rotate(views.begin(), views.end() - 1, views.end());
  Block &body = *op.getBlock();
  auto cycles = static_cast<double>(body.getOperations().size());
  bool isCopy = views.size() == 2 && body.getTerminator()->getOperand(0) == body.getArgument(0);
  auto compute = [&](ArrayRef<Value> inputs) { return b.inlineScalarBody(body, inputs); };
  ElementwiseNest(b, target, views)
      .forEachElement(cycles, isCopy ? nullptr : ElementwiseNest::Compute(compute));
}

/// Puts the last kept loop innermost if the body finds its terms by itself, as a window's does.
/// Neighbouring results then usually read neighbouring terms.
void reduceAcrossResults(LoopBuilder &b, MutableArrayRef<View> views) {
  View &output = views.back();
  auto order = llvm::to_vector(llvm::seq<int64_t>(output.rank()));
  auto kept = llvm::find_if(llvm::reverse(order),
                            [&](int64_t axis) { return !equals(output.strides[axis], 0); });
  auto readsAlongLast = [](const View &view) {
    return isa<MemRefType>(view.root.getType()) && !equals(view.strides.back(), 0);
  };
  if (kept == order.rend() || llvm::any_of(views, readsAlongLast) ||
      b.isAtMost(output.sizes[*kept], b.constant(kShortestVectorLoop - 1)))
    return;
  std::rotate(kept.base() - 1, kept.base(), order.end());
  for (View &view : views)
    view = view.permute(order);
}

/// A reduction along the innermost loop runs in a register, and any other in its output.
void lowerReduction(const Target &target, linalg::LinalgOp op) {
  LoopBuilder b(op);
  SmallVector<View> views = takeOperands(b, op);
  if (mergeLeadingAxes(llvm::to_vector(llvm::make_pointer_range(views)), views.back().rank()) == 0)
    for (View &view : views)
      view.insertAxis(0, b.constant(1), b.constant(0));
  if (target.vector.hasShuffles)
    reduceAcrossResults(b, views);
  const View &output = views.back();
  Block &body = *op.getBlock();

  auto elements = static_cast<double>(b.bounds(b.product(output.sizes)).value_or(Interval{}).max);
  size_t parallel = 0;
  if (isWorthThreads(target, elements * static_cast<double>(body.getOperations().size()) /
                                 static_cast<double>(target.vector.lanes)))
    parallel = llvm::find_if(output.strides, [](Index step) { return equals(step, 0); }) -
               output.strides.begin();
  auto ranges = llvm::map_to_vector(ArrayRef(output.sizes).drop_back(),
                                    [](Index size) { return LoopRange{"i", size}; });
  Index length = output.sizes.back();
  auto reduceRow = [&](ArrayRef<Index> at) {
    auto step = [&](Index n, Value sofar) {
      auto inputs = llvm::map_to_vector(
          llvm::drop_end(views), [&](const View &view) { return elementOf(b, view.at(at), n); });
      inputs.push_back(sofar);
      return b.inlineScalarBody(body, inputs);
    };
    View row = output.at(at);
    if (!equals(output.strides.back(), 0)) {
      mark::kVectorize.set(b.forLoop("n", b.constant(0), length, 1,
                                     [&](Index n) { row.store(b, step(n, row.load(b, n)), n); }));
      return;
    }
    scf::ForOp loop = b.carryingLoop(
        "n", b.constant(0), length, 1, output.load(b, at),
        [&](Index n, ValueRange sofar) { return SmallVector<Value, 1>{step(n, sofar.front())}; });
    if (!b.isAtMost(length + 1, b.constant(kShortestVectorLoop)))
      mark::kVectorize.set(loop);
    output.store(b, loop.getResult(0), at);
  };
  b.nest(ranges, reduceRow, parallel);
}

/// For operands that no strided view stands for.
void lowerInOrder(linalg::LinalgOp op) {
  IRRewriter rewriter(op);
  std::optional<linalg::LinalgLoops> loops = linalg::linalgOpToLoops(rewriter, op);
  if (loops && !loops->empty() && linalg::isParallelIterator(op.getIteratorTypesArray().back()))
    mark::kVectorize.set(loops->back());
}

struct LowerElementwise : impl::LowerElementwisePassBase<LowerElementwise> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      auto structured = dyn_cast<linalg::LinalgOp>(op);
      if (isa<memref::CopyOp>(op) || (structured && structured.hasPureBufferSemantics()))
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      TypeSwitch<Operation *>(op)
          .Case([&](memref::CopyOp copy) { lowerCopy(target, copy); })
          .Case([&](linalg::FillOp fill) { lowerFill(target, fill); })
          .Case([&](linalg::LinalgOp structured) {
            if (!hasStridedOperands(structured))
              lowerInOrder(structured);
            else if (isPlainElementwise(structured))
              lowerElementwise(target, structured);
            else
              lowerReduction(target, structured);
          });
      op->erase();
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
