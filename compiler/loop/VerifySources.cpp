#include "dialect/Sources.h"
#include "loop/Passes.h"

namespace ferrule {
#define GEN_PASS_DEF_VERIFYSOURCESPASS
#include "loop/Passes.h.inc"

namespace {

struct VerifySources : impl::VerifySourcesPassBase<VerifySources> {
  void runOnOperation() override {
    if (mlir::failed(verifySources(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace ferrule
