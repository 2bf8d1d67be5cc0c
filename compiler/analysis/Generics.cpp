#include "analysis/Generics.h"

using namespace mlir;

namespace ferrule {

linalg::GenericOp asParallel(Operation *op) {
  auto generic = dyn_cast_or_null<linalg::GenericOp>(op);
  if (!generic || generic.getNumResults() != 1 || !generic.isAllParallelLoops() ||
      !generic.getIndexingMapsArray().back().isIdentity() ||
      !generic.getBody()->getArguments().back().use_empty())
    return {};
  return generic;
}

Value yieldedBy(Block &body) { return body.getTerminator()->getOperand(0); }

bool isCopy(linalg::GenericOp op) {
  return op.getNumDpsInputs() == 1 && isa<TensorType>(op.getOperand(0).getType()) &&
         yieldedBy(*op.getBody()) == op.getBody()->getArgument(0);
}

} // namespace ferrule
