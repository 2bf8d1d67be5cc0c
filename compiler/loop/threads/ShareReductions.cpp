#include "analysis/Decisions.h"
#include "ir/Projection.h"
#include "loop/support/CostModel.h"
#include "loop/support/View.h"
#include "loop/threads/Passes.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_SHAREREDUCTIONSPASS
#include "loop/threads/Passes.h.inc"

namespace {

constexpr int64_t kShares = 16;

/// The operation that takes each term into `op`'s one result, if it may do so in any grouping.
Operation *combinerOf(linalg::GenericOp op) {
  if (op.getNumDpsInits() != 1 || op.getNumReductionLoops() == 0 || op.hasIndexSemantics() ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>) ||
      !llvm::all_of(op.getIndexingMapsArray(), isProjection))
    return nullptr;
  auto output = cast<MemRefType>(op.getDpsInits().front().getType());
  Type element = output.getElementType();
  SmallVector<Operation *> combiners;
  if (!output.hasStaticShape() || output.getNumElements() != 1 ||
      (isa<FloatType>(element) && element.getIntOrFloatBitWidth() < 32) ||
      !op.getRegionOutputArgs().front().hasOneUse() ||
      !matchReduction(op.getRegionOutputArgs(), 0, combiners) || combiners.size() != 1)
    return nullptr;
  return arith::getNeutralElement(combiners.front()) ? combiners.front() : nullptr;
}

void addCombiner(LoopBuilder &b, scf::ReduceOp reduce, Operation *combiner) {
  Block &block = reduce.getReductions().front().front();
  b.setInsertionPointToEnd(&block);
  Operation *copy = b.clone(*combiner);
  copy->setOperands(block.getArguments());
  scf::ReduceReturnOp::create(b, copy->getResult(0));
}

void share(const Target &target, linalg::GenericOp op, Operation *combiner) {
  LoopBuilder b(op);
  auto views = llvm::map_to_vector(op->getOperands(), [&](Value v) { return View::of(b, v); });
  Indices sizes;
  for (const View &view : views)
    sizes.append(view.sizes);
  Indices extents = b.apply(op.getShapesToLoopsMap(), sizes);
  auto largest = [&](Index size) { return b.bounds(size).value_or(Interval{}).max; };
  auto *split = llvm::find_if(extents, [&](Index extent) { return largest(extent) >= kShares; });
  double cycles = static_cast<double>(largest(b.product(extents))) *
                  static_cast<double>(op.getBlock()->getOperations().size()) /
                  static_cast<double>(target.vector.lanes);
  if (b.isInThread() || split == extents.end() || !isWorthThreads(target, cycles))
    return;

  View output = views.pop_back_val();
  Indices origin(output.rank(), b.constant(0));
  Value initial = output.load(b, origin);
  Value first = b.value(b.constant(0)), end = b.value(b.constant(kShares));
  auto loop = scf::ParallelOp::create(b, first, end, b.value(b.constant(1)), initial);
  mark::kCounterNames.set(loop, b.getStrArrayAttr({"share"}));
  output.store(b, loop.getResult(0), origin);

  b.setInsertionPointToStart(loop.getBody());
  Index number = b.index(loop.getInductionVars().front());
  Index begin = (*split * number).floorDiv(kShares);
  Index count = (*split * (number + 1)).floorDiv(kShares) - begin;
  SmallVector<Value> operands;
  for (auto [view, map] : llvm::zip(views, op.getIndexingMapsArray())) {
    std::optional<unsigned> axis =
        map.getResultPosition(b.getAffineDimExpr(split - extents.begin()));
    operands.push_back((axis ? view.slice(*axis, begin, count) : view).materialize(b));
  }
  auto slot = memref::AllocaOp::create(
      b, MemRefType::get(SmallVector<int64_t>(output.rank(), 1), output.elementType()));
  setNameHint(slot, "partial");
  operands.push_back(slot);
  View partial = View::of(b, slot);
  partial.store(b, arith::ConstantOp::create(b, *arith::getNeutralElement(combiner)), origin);
  op->moveBefore(loop.getBody(), loop.getBody()->end());
  op->setOperands(operands);
  addCombiner(b, scf::ReduceOp::create(b, partial.load(b, origin)), combiner);
  noteDecision(op.getLoc(), "shares its reduction among workers, in " + Twine(kShares) + " slices");
}

struct ShareReductions : impl::ShareReductionsPassBase<ShareReductions> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    SmallVector<std::pair<linalg::GenericOp, Operation *>> reductions;
    getOperation().walk([&](linalg::GenericOp op) {
      if (Operation *combiner = combinerOf(op))
        reductions.emplace_back(op, combiner);
    });
    if (reductions.empty())
      return markAllAnalysesPreserved();
    for (auto [op, combiner] : reductions)
      share(target, op, combiner);
    eraseDeadCode(getOperation());
  }
};

} // namespace

bool isShareableReduction(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && combinerOf(generic);
}

} // namespace ferrule
