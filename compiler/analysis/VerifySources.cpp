#include "analysis/Passes.h"
#include "analysis/Sources.h"

namespace ferrule {
#define GEN_PASS_DEF_VERIFYSOURCESPASS
#include "analysis/Passes.h.inc"

namespace {

struct VerifySources : impl::VerifySourcesPassBase<VerifySources> {
  void runOnOperation() override {
    if (mlir::failed(verifySources(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace ferrule
