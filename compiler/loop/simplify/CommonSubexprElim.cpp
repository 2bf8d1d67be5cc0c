#include "analysis/Sources.h"
#include "ir/Marks.h"
#include "loop/simplify/Passes.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_COMMONSUBEXPRELIMPASS
#include "loop/simplify/Passes.h.inc"

namespace {

struct MergeListener : RewriterBase::Listener {
  void notifyOperationReplaced(Operation *op, Operation *survivor) override {
    if (!op->hasTrait<OpTrait::ConstantLike>() && op->getLoc() != survivor->getLoc())
      merged.try_emplace(survivor, 1, survivor->getLoc()).first->second.push_back(op->getLoc());
  }
  using Listener::notifyOperationReplaced;

  llvm::MapVector<Operation *, SmallVector<Location>> merged;
};

struct CommonSubexprElim : impl::CommonSubexprElimPassBase<CommonSubexprElim> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    MergeListener listener;
    IRRewriter rewriter(&getContext(), &listener);
    int64_t count = 0;
    module.walk(
        [&](memref::ViewOp view) { mark::kDistinct.set(view, rewriter.getIndexAttr(count++)); });
    DominanceInfo dominance(module);
    eliminateCommonSubExpressions(rewriter, dominance, module);
    module.walk([](memref::ViewOp view) { mark::kDistinct.takeFrom(view); });
    for (auto &[survivor, locations] : listener.merged)
      survivor->setLoc(fuseSources(locations));
  }
};

} // namespace
} // namespace ferrule
