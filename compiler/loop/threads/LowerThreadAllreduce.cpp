#include "loop/support/View.h"
#include "loop/threads/DeviceRegions.h"
#include "loop/threads/Passes.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERTHREADALLREDUCEPASS
#include "loop/threads/Passes.h.inc"

bool reducesAcrossWorkers(Operation *op) {
  return isa<loop::AllReduceOp, scf::ReduceOp>(op) && op->getNumOperands() != 0;
}

namespace {

/// Up to this many values of a loop's iterations lie on the stack, and more in the arena.
constexpr int64_t kMostOnStack = 256;

/// The iterations of a parallel loop, numbered in row-major order, and a slot of memory for each.
class Iterations {
public:
  explicit Iterations(scf::ParallelOp loop) : b(loop), loop(loop) {
    begins = b.indices(getAsOpFoldResult(loop.getLowerBound()));
    steps = b.indices(getAsOpFoldResult(loop.getStep()));
    for (auto [end, begin, step] : llvm::zip(loop.getUpperBound(), begins, steps))
      counts.push_back(b.max((b.index(end) - begin).ceilDiv(step), b.constant(0)));
    if (std::optional<Interval> bounds = b.bounds(b.product(counts)))
      most = bounds->max;
  }

  bool isSingle() { return equals(b.product(counts), 1); }

  LogicalResult checkStorable() {
    if (!most)
      return loop.emitError("a reduction across workers needs a bound on their number");
    if (*most > kMostOnStack && isInDeviceRegion(loop))
      return loop.emitError() << "a reduction in a nested parallel loop may have at most "
                              << kMostOnStack << " iterations";
    return success();
  }

  /// Stores `value` at the end of each iteration of `half`, a loop with the same bounds.
  Value collect(Value value, scf::ParallelOp half, StringRef name) {
    b.setInsertionPoint(half);
    auto type = MemRefType::get({*most}, value.getType());
    Operation *slots = *most <= kMostOnStack ? memref::AllocaOp::create(b, type).getOperation()
                                             : memref::AllocOp::create(b, type).getOperation();
    setNameHint(slots, name);
    b.setInsertionPoint(half.getBody()->getTerminator());
    memref::StoreOp::create(b, value, slots->getResult(0), numberIn(half));
    return slots->getResult(0);
  }

  /// Loads the slot of the current iteration, ahead of `user`.
  Value fetch(Value slots, Operation *user) {
    b.setInsertionPoint(user);
    return memref::LoadOp::create(b, slots, numberIn(loop));
  }

  /// Folds the slots in order, ahead of the loop.
  Value combine(Value slots, Value initial, Region &combiner) {
    b.setInsertionPoint(loop);
    Value first = b.value(b.constant(0)), end = b.value(b.product(counts));
    auto fold = scf::ForOp::create(b, first, end, b.value(b.constant(1)), initial);
    setNameHint(fold, "worker");
    b.setInsertionPointToStart(fold.getBody());
    Value next = memref::LoadOp::create(b, slots, fold.getInductionVar());
    scf::YieldOp::create(b, b.inlineScalarBody(combiner.front(), {fold.getRegionIterArg(0), next}));
    return fold.getResult(0);
  }

  /// A loop ahead of this one, with the same bounds, that takes over its body up to `stop`.
  scf::ParallelOp splitAt(Operation *stop) {
    b.setInsertionPoint(loop);
    auto half =
        scf::ParallelOp::create(b, loop.getLowerBound(), loop.getUpperBound(), loop.getStep());
    half->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
    Block *body = half.getBody();
    body->getOperations().splice(body->begin(), loop.getBody()->getOperations(),
                                 loop.getBody()->begin(), stop->getIterator());
    for (auto [from, to] : llvm::zip(loop.getInductionVars(), half.getInductionVars()))
      replaceAllUsesInRegionWith(from, to, half.getRegion());
    return half;
  }

  /// What `value`, an operand in this loop, is called in `half`.
  Value inHalf(Value value, scf::ParallelOp half) {
    auto counter = dyn_cast<BlockArgument>(value);
    return counter && counter.getOwner() == loop.getBody()
               ? half.getBody()->getArgument(counter.getArgNumber())
               : value;
  }

private:
  Value numberIn(scf::ParallelOp half) {
    Index number = b.constant(0);
    for (auto [at, begin, step, count] : llvm::zip(half.getInductionVars(), begins, steps, counts))
      number = number * count + (b.index(at) - begin).floorDiv(step);
    return b.value(number);
  }

  LoopBuilder b;
  scf::ParallelOp loop;
  Indices begins, steps, counts;
  std::optional<int64_t> most;
};

/// The host combines the values, where nothing of an iteration's exists any more.
LogicalResult checkCombiner(Region &combiner, scf::ParallelOp loop) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(combiner, captured);
  if (llvm::all_of(captured, [&](Value value) { return loop.isDefinedOutsideOfLoop(value); }))
    return success();
  return combiner.getParentOp()->emitOpError("combines with a value of a single iteration");
}

/// Gives the second half of a loop the values of the first: computed again, or through memory.
class Carrier {
public:
  Carrier(Iterations &iterations, scf::ParallelOp first, scf::ParallelOp second, Operation *cut)
      : iterations(iterations), first(first), cut(cut) {
    carried.map(first.getInductionVars(), second.getInductionVars());
  }

  LogicalResult carry(Value value) {
    if (first.isDefinedOutsideOfLoop(value) || carried.contains(value))
      return success();
    Operation *op = value.getDefiningOp();
    if (op->getNumRegions() == 0 && isPure(op)) {
      if (llvm::any_of(op->getOperands(), [&](Value operand) { return failed(carry(operand)); }))
        return failure();
      OpBuilder(cut).clone(*op, carried);
      return success();
    }
    if (!value.getType().isIntOrIndexOrFloat())
      return op->emitError("only a scalar can be kept across a reduction among workers; declare "
                           "this ahead of the parallel loop");
    carried.map(value, iterations.fetch(iterations.collect(value, first, "kept"), cut));
    return success();
  }

  IRMapping carried;

private:
  Iterations &iterations;
  scf::ParallelOp first;
  Operation *cut;
};

LogicalResult lower(loop::AllReduceOp reduce) {
  scf::ParallelOp second = reduce.getParentOp();
  Iterations iterations(second);
  if (iterations.isSingle()) {
    reduce.replaceAllUsesWith(reduce.getValue());
    reduce.erase();
    return success();
  }
  if (failed(iterations.checkStorable()) || failed(checkCombiner(reduce.getCombiner(), second)))
    return failure();
  scf::ParallelOp first = iterations.splitAt(reduce);
  Value slots = iterations.collect(iterations.inHalf(reduce.getValue(), first), first, "partials");
  reduce.replaceAllUsesWith(iterations.combine(slots, reduce.getIdentity(), reduce.getCombiner()));
  Operation *next = reduce->getNextNode();
  reduce.erase();

  SetVector<Value> needed;
  second.walk([&](Operation *op) { needed.insert_range(op->getOperands()); });
  Carrier carrier(iterations, first, second, next);
  for (Value value : needed) {
    if (failed(carrier.carry(value)))
      return failure();
    if (Value copy = carrier.carried.lookupOrNull(value))
      replaceAllUsesInRegionWith(value, copy, second.getRegion());
  }
  return success();
}

LogicalResult lower(scf::ReduceOp reduce) {
  auto loop = reduce->getParentOfType<scf::ParallelOp>();
  Iterations iterations(loop);
  if (failed(iterations.checkStorable()) || llvm::any_of(reduce.getReductions(), [&](Region &r) {
        return failed(checkCombiner(r, loop));
      }))
    return failure();
  scf::ParallelOp work = iterations.splitAt(reduce);
  for (auto [result, value, initial, combiner] : llvm::zip(
           loop.getResults(), reduce.getOperands(), loop.getInitVals(), reduce.getReductions())) {
    Value slots = iterations.collect(iterations.inHalf(value, work), work, "partials");
    result.replaceAllUsesWith(iterations.combine(slots, initial, combiner));
  }
  loop.erase();
  return success();
}

struct LowerThreadAllreduce : impl::LowerThreadAllreducePassBase<LowerThreadAllreduce> {
  void runOnOperation() override {
    SmallVector<Operation *> reductions;
    getOperation().walk([&](Operation *op) {
      if (reducesAcrossWorkers(op))
        reductions.push_back(op);
    });
    if (reductions.empty())
      return markAllAnalysesPreserved();
    for (Operation *op : reductions) {
      auto toAll = dyn_cast<loop::AllReduceOp>(op);
      if (failed(toAll ? lower(toAll) : lower(cast<scf::ReduceOp>(op))))
        return signalPassFailure();
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
