#include "analysis/Sums.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace ferrule {

bool isFloatSum(Operation *op) {
  auto reduction = dyn_cast<linalg::LinalgOp>(op);
  if (!reduction || reduction.getNumDpsInits() != 1 || reduction.getNumReductionLoops() == 0)
    return false;
  Value accumulator = reduction.getRegionOutputArgs().front();
  // The values that are the accumulator plus something that does not depend on the accumulator.
  SetVector<Value> sums;
  sums.insert(accumulator);
  Block *body = reduction.getBlock();
  for (Operation &step : body->without_terminator()) {
    auto taken = llvm::count_if(step.getOperands(), [&](Value v) { return sums.contains(v); });
    if ((isa<arith::AddFOp>(step) && taken == 1) || (isa<arith::SelectOp>(step) && taken == 2))
      sums.insert(step.getResult(0));
  }
  auto keepsSum = [&](Operation *user) {
    return user == body->getTerminator() ||
           (user->getNumResults() == 1 && sums.contains(user->getResult(0)));
  };
  return accumulator.getType().isF32() && sums.contains(body->getTerminator()->getOperand(0)) &&
         llvm::all_of(sums, [&](Value sum) { return llvm::all_of(sum.getUsers(), keepsSum); });
}

} // namespace ferrule
