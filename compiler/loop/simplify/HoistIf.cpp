#include "analysis/ControlFlow.h"
#include "loop/simplify/ControlOps.h"
#include "loop/simplify/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_HOISTIFPASS
#include "loop/simplify/Passes.h.inc"

namespace {

/// Whether `value` can be computed ahead of `loop`, by the operations that this adds to `slice`.
bool isInvariant(Value value, scf::ForOp loop, SetVector<Operation *> &slice) {
  Operation *op = value.getDefiningOp();
  if (loop.isDefinedOutsideOfLoop(value) || slice.contains(op))
    return true;
  if (!op || op->getNumRegions() != 0 || !isPure(op) ||
      !llvm::all_of(op->getOperands(), [&](Value v) { return isInvariant(v, loop, slice); }))
    return false;
  slice.insert(op);
  return true;
}

/// Whether the loop does anything when the branch is not taken.
bool needsBothSides(scf::ForOp loop, scf::IfOp branch) {
  return loop.getNumResults() != 0 || branch.elseBlock() ||
         llvm::any_of(loop.getBody()->without_terminator(),
                      [&](Operation &op) { return &op != branch && !wouldOpBeTriviallyDead(&op); });
}

void hoist(scf::ForOp loop, int64_t maxDuplicated);

void unswitch(scf::ForOp loop, scf::IfOp branch, int64_t maxDuplicated) {
  OpBuilder builder(loop);
  bool hasElse = needsBothSides(loop, branch);
  auto outer = scf::IfOp::create(builder, branch.getLoc(), loop.getResultTypes(),
                                 branch.getCondition(), /*addThenBlock=*/true, hasElse);
  loop.replaceAllUsesWith(outer.getResults());
  auto fill = [&](Block *side, scf::ForOp copy, scf::IfOp decided, bool isThen) {
    copy->moveBefore(side, side->end());
    OpBuilder atEnd = OpBuilder::atBlockEnd(side);
    scf::YieldOp::create(atEnd, copy.getLoc(), copy.getResults());
    replaceWithSide(decided, isThen);
    hoist(copy, maxDuplicated);
  };
  if (hasElse) {
    IRMapping mapping;
    auto copy = cast<scf::ForOp>(builder.clone(*loop, mapping));
    fill(outer.elseBlock(), copy, cast<scf::IfOp>(mapping.lookup(branch.getOperation())), false);
  }
  fill(outer.thenBlock(), loop, branch, true);
}

void hoist(scf::ForOp loop, int64_t maxDuplicated) {
  for (auto branch : loop.getOps<scf::IfOp>()) {
    SetVector<Operation *> slice;
    if (!isInvariant(branch.getCondition(), loop, slice))
      continue;
    if (needsBothSides(loop, branch) &&
        countStatements(loop) - countStatements(branch) > maxDuplicated)
      continue;
    for (Operation *op : slice)
      op->moveBefore(loop);
    return unswitch(loop, branch, maxDuplicated);
  }
}

struct HoistIf : impl::HoistIfPassBase<HoistIf> {
  using Base::Base;

  void runOnOperation() override {
    // Inner loops come first, so a branch climbs as far as it can. A copy of one of the model's own
    // loops would repeat its layers.
    getOperation().walk([&](scf::ForOp loop) {
      if (!isControlFlow(loop))
        hoist(loop, maxDuplicatedOps);
    });
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
