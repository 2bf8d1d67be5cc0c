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

/// The columns that the firmware's pool takes in vectors: one block at least, and no more than
/// this.
constexpr int64_t kPoolBlockColumns = 16, kMostPoolColumns = 128;

/// The firmware has vector code for three windows, but leaves their borders, an odd last row and
/// narrow images to a scalar loop. Only this case never reaches that loop.
bool isAllInVectors(nn::PoolOp pool) {
  ShapedType input = pool.getInput().getType(), output = pool.getOutput().getType();
  static constexpr int64_t kTwos[] = {2, 2};
  ArrayRef<int64_t> twos(kTwos);
  if (pool.getKind() != nn::PoolKind::Max || pool.getLayout() != nn::Layout::NCHW ||
      !input.getElementType().isInteger(8) || pool.getInputUnsigned() ||
      !pool.getEpilogue().empty() || pool.getWindow() != twos || pool.getStrides() != twos ||
      pool.getDilations() != ArrayRef<int64_t>({1, 1}) ||
      pool.getPads() != ArrayRef<int64_t>({0, 0, 0, 0}) ||
      llvm::any_of(input.getShape().drop_front(), [](int64_t size) { return size <= 0; }))
    return false;
  int64_t rows = output.getDimSize(2), columns = output.getDimSize(3);
  return rows == input.getDimSize(2) / 2 && columns == input.getDimSize(3) / 2 && rows % 2 == 0 &&
         columns >= kPoolBlockColumns && columns <= kMostPoolColumns;
}

struct CallFirmwareKernels : impl::CallFirmwareKernelsPassBase<CallFirmwareKernels> {
  void runOnOperation() override {
    getOperation().walk([](nn::PoolOp pool) {
      if (!isAllInVectors(pool))
        return;
      LibraryCall call{.function = Wrapper::of(Wrapper::Form::Pool, 8)->name.str()};
      call.attachTo(pool);
      noteDecision(pool.getLoc(), "calls the firmware's " + call.function);
    });
  }
};

} // namespace
} // namespace ferrule
