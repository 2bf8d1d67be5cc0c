#include "loop/simplify/Passes.h"
#include "loop/support/LoopBuilder.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_SKIPASSERTPASS
#include "loop/simplify/Passes.h.inc"

namespace {

struct SkipAssert : impl::SkipAssertPassBase<SkipAssert> {
  void runOnOperation() override {
    getOperation().walk([](loop::AssertOp check) { check.erase(); });
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
