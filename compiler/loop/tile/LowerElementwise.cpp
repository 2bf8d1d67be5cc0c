#include "ir/Constants.h"
#include "ir/Projection.h"
#include "loop/support/CostModel.h"
#include "loop/support/View.h"
#include "loop/tile/Passes.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERELEMENTWISEPASS
#include "loop/tile/Passes.h.inc"

namespace {

/// An innermost loop shorter than this is unrolled inside a vector loop over the next dimension.
constexpr int64_t kShortestVectorLoop = 5;
/// Elements in a task of a loop that is otherwise one long run.
constexpr int64_t kChunk = 4096;

/// The operands of an elementwise operation over one iteration space, the output first.
class ElementwiseNest {
public:
  ElementwiseNest(LoopBuilder &b, const Target &target, SmallVector<View> operands)
      : b(b), target(target), views(std::move(operands)) {
    mergeLeadingAxes(llvm::to_vector(llvm::make_pointer_range(views)), views.front().rank());
    if (views.front().rank() == 0)
      for (View &view : views)
        view.insertAxis(0, b.constant(1), b.constant(1));
  }

  /// Whether the innermost dimension is a run of adjacent elements in every operand.
  [[nodiscard]] bool hasRuns() const {
    return llvm::all_of(views, [](const View &view) { return equals(view.strides.back(), 1); });
  }

  /// Whether those runs are best left to the C library.
  [[nodiscard]] bool suitsLibrary() const {
    Type element = views.front().elementType();
    bool fitsLanes = element.isF32() || llvm::any_of(std::array{8, 16, 32}, [&](unsigned bits) {
                       return element.isInteger(bits);
                     });
    return hasRuns() && !(target.vector.hasNarrowLanes && fitsLanes);
  }

  /// Calls `body` with the last `innerRank` dimensions of each operand.
  void forEachSlice(size_t innerRank, double cyclesPerVector,
                    function_ref<void(ArrayRef<View>)> body) {
    ArrayRef<Index> sizes = views.front().sizes;
    auto elements = static_cast<double>(b.bounds(b.product(sizes)).value_or(Interval{}).max);
    bool threads = isWorthThreads(target, elements * cyclesPerVector /
                                              static_cast<double>(target.vector.lanes));
    auto ranges = llvm::map_to_vector(sizes.drop_back(innerRank),
                                      [](Index size) { return LoopRange{"i", size}; });
    bool splits = threads && ranges.empty();
    if (splits)
      ranges.push_back({"chunk", sizes.front().ceilDiv(kChunk)});
    auto visit = [&](ArrayRef<Index> at) {
      Index count = splits ? b.min(sizes.front() - at[0] * kChunk, b.constant(kChunk)) : Index();
      body(llvm::map_to_vector(views, [&](const View &view) {
        return splits ? view.slice(0, at[0] * kChunk, count) : view.at(at);
      }));
    };
    b.nest(ranges, visit, threads ? std::max<size_t>(1, ranges.size() - 1) : 0);
  }

  /// Stores `compute(inputs)` for every element.
  void forEachElement(double cyclesPerVector, function_ref<Value(ArrayRef<Value>)> compute) {
    std::optional<int64_t> last = constantOf(views.front().sizes.back());
    bool unrollsLast =
        views.front().rank() > 1 && last && *last < kShortestVectorLoop && !prefersShortRuns();
    forEachSlice(unrollsLast ? 2 : 1, cyclesPerVector, [&](ArrayRef<View> slices) {
      auto emit = [&](ArrayRef<Index> at) {
        auto inputs = llvm::map_to_vector(slices.drop_front(),
                                          [&](const View &view) { return view.load(b, at); });
        slices.front().store(b, compute(inputs), at);
      };
      mark::kVectorize.set(b.forLoop("n", b.constant(0), slices.front().sizes[0], 1, [&](Index n) {
        if (!unrollsLast)
          return emit(n);
        for (int64_t i = 0; i < *last; ++i)
          emit({n, b.constant(i)});
      }));
    });
  }

private:
  /// Whether a partial vector for each run beats gathering across the runs.
  [[nodiscard]] bool prefersShortRuns() const {
    return target.vector.hasNarrowLanes && hasRuns() && llvm::any_of(views, [&](const View &view) {
             return !target.vector.scattersInVectors(
                 constantOf(view.strides.end()[-2]).value_or(0));
           });
  }

  LoopBuilder &b;
  const Target &target;
  SmallVector<View> views;
};

void lowerCopy(const Target &target, memref::CopyOp copy) {
  LoopBuilder b(copy);
  ElementwiseNest nest(b, target, {View::of(b, copy.getTarget()), View::of(b, copy.getSource())});
  if (nest.suitsLibrary())
    nest.forEachSlice(1, 1, [&](ArrayRef<View> runs) {
      Value source = runs[1].materialize(b);
      memref::CopyOp::create(b, source, runs[0].materialize(b));
    });
  else
    nest.forEachElement(1, [](ArrayRef<Value> inputs) { return inputs.front(); });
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

bool isPlainElementwise(linalg::LinalgOp op) {
  return op.getNumDpsInits() == 1 && op.getNumReductionLoops() == 0 && !op.hasIndexSemantics() &&
         !op.payloadUsesValueFromOperand(op.getDpsInitOperand(0)) &&
         op.getIndexingMapsArray().back().isPermutation() &&
         llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>) &&
         llvm::all_of(op.getIndexingMapsArray(), isProjection);
}

/// Loops in the order of the output's dimensions, so that it is written in order.
void lowerElementwise(const Target &target, linalg::LinalgOp op) {
  LoopBuilder b(op);
  SmallVector<View> views{View::of(b, op.getDpsInits().front())};
  AffineMap fromOutput = inversePermutation(op.getIndexingMapsArray().back());
  for (OpOperand *input : op.getDpsInputOperands())
    views.push_back(
        View::of(b, input->get())
            .broadcast(op.getMatchingIndexingMap(input).compose(fromOutput), views.front().sizes));
  Block &body = *op.getBlock();
  auto cycles = static_cast<double>(body.getOperations().size());
  ElementwiseNest(b, target, views).forEachElement(cycles, [&](ArrayRef<Value> inputs) {
    return b.inlineScalarBody(body, inputs);
  });
}

/// Runs a reduction along the innermost loop in a register. Fails for any other operation.
LogicalResult lowerRowReduction(const Target &target, linalg::LinalgOp op) {
  if (op.getNumDpsInits() != 1 || op.getNumReductionLoops() == 0 || op.hasIndexSemantics() ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>) ||
      !llvm::all_of(op.getIndexingMapsArray(), isProjection))
    return failure();
  LoopBuilder b(op);
  auto views = llvm::map_to_vector(op->getOperands(), [&](Value v) { return View::of(b, v); });
  Indices sizes;
  for (const View &view : views)
    sizes.append(view.sizes);
  Indices extents = b.apply(op.getShapesToLoopsMap(), sizes);
  for (auto [view, map] : llvm::zip(views, op.getIndexingMapsArray()))
    view = view.broadcast(map, extents);
  size_t rank = mergeLeadingAxes(llvm::to_vector(llvm::make_pointer_range(views)), extents.size());
  const View &output = views.back();
  if (rank == 0 || !equals(output.strides.back(), 0))
    return failure();

  auto elements = static_cast<double>(b.bounds(b.product(extents)).value_or(Interval{}).max);
  size_t parallel = 0;
  if (isWorthThreads(target, elements * static_cast<double>(op.getBlock()->getOperations().size()) /
                                 static_cast<double>(target.vector.lanes)))
    parallel = llvm::find_if(output.strides, [](Index step) { return equals(step, 0); }) -
               output.strides.begin();
  auto ranges = llvm::map_to_vector(ArrayRef(output.sizes).drop_back(),
                                    [](Index size) { return LoopRange{"i", size}; });
  Index length = output.sizes.back();
  auto reduceRow = [&](ArrayRef<Index> at) {
    scf::ForOp loop = b.carryingLoop(
        "n", b.constant(0), length, 1, output.load(b, at), [&](Index n, ValueRange sofar) {
          auto inputs = llvm::map_to_vector(
              llvm::drop_end(views), [&](const View &view) { return view.at(at).load(b, n); });
          inputs.push_back(sofar.front());
          return SmallVector<Value, 1>{b.inlineScalarBody(*op.getBlock(), inputs)};
        });
    if (!b.isAtMost(length + 1, b.constant(kShortestVectorLoop)))
      mark::kVectorize.set(loop);
    output.store(b, loop.getResult(0), at);
  };
  b.nest(ranges, reduceRow, parallel);
  return success();
}

/// Other reductions, and gathers, keep their own loop order.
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
            if (isPlainElementwise(structured))
              lowerElementwise(target, structured);
            else if (failed(lowerRowReduction(target, structured)))
              lowerInOrder(structured);
          });
      op->erase();
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
