#include "analysis/Decisions.h"
#include "graph/support/Editing.h"
#include "ir/LibraryCall.h"
#include "target/c7x/Passes.h"
#include "target/c7x/Wrappers.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_CALLFIRMWAREKERNELSPASS
#include "target/c7x/Passes.h.inc"

namespace {

bool isPlainMaxPool(nn::PoolOp pool) {
  ShapedType input = pool.getInput().getType();
  return pool.getKind() == nn::PoolKind::Max && pool.getLayout() == nn::Layout::NCHW &&
         input.getElementType().isInteger(8) && !pool.getInputUnsigned() && pool.getWindow() &&
         pool.getEpilogue().empty() && pool.getDilations() == ArrayRef<int64_t>({1, 1}) &&
         llvm::all_of(input.getShape().drop_front(), [](int64_t size) { return size > 0; });
}

struct CallFirmwareKernels : impl::CallFirmwareKernelsPassBase<CallFirmwareKernels> {
  void runOnOperation() override {
    getOperation().walk([](nn::PoolOp pool) {
      if (!isPlainMaxPool(pool))
        return;
      LibraryCall call{.function = Wrapper::of(Wrapper::Form::Pool, 8)->name.str()};
      call.attachTo(pool);
      noteDecision(pool.getLoc(), "calls the firmware's " + call.function);
    });
  }
};

} // namespace
} // namespace ferrule
