#include "loop/storage/Passes.h"
#include "loop/support/LoopBuilder.h"
#include "loop/support/Outliner.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_OUTLINESCOPESPASS
#include "loop/storage/Passes.h.inc"

namespace {

struct OutlineScopes : impl::OutlineScopesPassBase<OutlineScopes> {
  void runOnOperation() override {
    Outliner outliner(getOperation());
    SmallVector<loop::ScopeOp> innermostFirst;
    getOperation().walk([&](loop::ScopeOp scope) { innermostFirst.push_back(scope); });
    for (loop::ScopeOp scope : innermostFirst)
      outliner.outline(scope);
    outliner.mergeSources();
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
