#include "analysis/ControlFlow.h"
#include "loop/simplify/ControlOps.h"
#include "loop/simplify/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_UNROLLLOOPPASS
#include "loop/simplify/Passes.h.inc"

namespace {

/// How many statements with an effect one run of `op` executes, up to `limit` plus one.
int64_t countSteps(Operation *op, int64_t limit) {
  if (op->getNumRegions() == 0)
    return op->hasTrait<OpTrait::IsTerminator>() || wouldOpBeTriviallyDead(op) ? 0 : 1;
  int64_t steps = 0;
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      steps = std::min(steps + countSteps(&inner, limit), limit + 1);
  if (!isa<LoopLikeOpInterface>(op))
    return steps;
  auto loop = dyn_cast<scf::ForOp>(op);
  std::optional<int64_t> trips = loop ? constantTrips(loop) : std::nullopt;
  return trips && *trips <= limit / std::max<int64_t>(steps, 1) ? *trips * steps : limit + 1;
}

void expand(scf::ForOp loop, int64_t trips) {
  LoopBuilder b(loop);
  int64_t first = *getConstantIntValue(loop.getLowerBound());
  int64_t step = *getConstantIntValue(loop.getStep());
  Value counter = loop.getInductionVar();
  SmallVector<Value> carried(loop.getInitArgs());
  for (int64_t trip = 0; trip < trips; ++trip) {
    IRMapping mapping;
    mapping.map(counter, arith::ConstantOp::create(
                             b, b.getIntegerAttr(counter.getType(), first + trip * step)));
    mapping.map(loop.getRegionIterArgs(), carried);
    for (Operation &op : loop.getBody()->without_terminator())
      b.clone(op, mapping);
    carried = llvm::map_to_vector(loop.getYieldedValues(),
                                  [&](Value value) { return mapping.lookupOrDefault(value); });
  }
  loop.replaceAllUsesWith(carried);
  loop.erase();
}

struct UnrollLoop : impl::UnrollLoopPassBase<UnrollLoop> {
  using Base::Base;

  void runOnOperation() override {
    int64_t limit = std::min<int64_t>(autoMaxStep, INT32_MAX);
    getOperation().walk([&](scf::ForOp loop) {
      std::optional<int64_t> trips = constantTrips(loop);
      if (!trips || isControlFlow(loop))
        return;
      if (limit > 0 && countSteps(loop, limit) <= limit)
        mark::kUnroll.set(loop);
      if (explicitUnroll && mark::kUnroll.isOn(loop) &&
          *trips <= maxExpandedOps / std::max<int64_t>(countStatements(loop) - 1, 1))
        expand(loop, *trips);
    });
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
