#include "graph/layout/Passes.h"
#include "graph/support/Editing.h"
#include "ir/NN.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_NESTCONCATSPASS
#include "graph/layout/Passes.h.inc"

namespace {

struct NestConcats : impl::NestConcatsPassBase<NestConcats> {
  void runOnOperation() override {
    // For each first part, the concatenations that start with it and their parts as written.
    DenseMap<Value, SmallVector<std::pair<tensor::ConcatOp, SmallVector<Value>>>> earlier;
    editGraph(getOperation(), [&](Operation *op) {
      auto concat = dyn_cast<tensor::ConcatOp>(op);
      if (!concat)
        return;
      SmallVector<Value> parts(concat.getInputs());
      auto &candidates = earlier[parts.front()];
      for (auto &[inner, prefix] : llvm::reverse(candidates)) {
        if (inner->getBlock() != op->getBlock() || inner.getDim() != concat.getDim() ||
            prefix.size() >= parts.size() ||
            ArrayRef(parts).take_front(prefix.size()) != ArrayRef(prefix))
          continue;
        concat.getInputsMutable().slice(0, prefix.size()).assign(inner.getResult());
        break;
      }
      candidates.emplace_back(concat, parts);
    });
  }
};

} // namespace
} // namespace ferrule
