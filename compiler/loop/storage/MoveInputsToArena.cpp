#include "analysis/Signature.h"
#include "ir/StorageMarks.h"
#include "loop/storage/Passes.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_MOVEINPUTSTOARENAPASS
#include "loop/storage/Passes.h.inc"

namespace {

struct MoveInputsToArena : impl::MoveInputsToArenaPassBase<MoveInputsToArena> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry || !Signature::isPresent(entry))
      return;
    FailureOr<Signature> signature = Signature::read(entry);
    if (failed(signature))
      return signalPassFailure();
    for (auto [number, input] : llvm::enumerate(signature->inputs)) {
      BlockArgument argument = entry.getArgument(signature->dims.size() + number);
      auto type = cast<MemRefType>(argument.getType());
      if (!input.state.empty() || argument.use_empty())
        continue;
      if (!type.hasStaticShape()) {
        emitError(entry.getLoc()) << "--inputs-in-arena needs fixed sizes; give input '"
                                  << input.name << "' one shape with --shape";
        return signalPassFailure();
      }
      OpBuilder builder = OpBuilder::atBlockBegin(&entry.front());
      auto buffer = memref::AllocOp::create(builder, argument.getLoc(), type);
      mark::kHoldsInput.set(buffer, builder.getI64IntegerAttr(static_cast<int64_t>(number)));
      argument.replaceAllUsesWith(buffer);
    }
  }
};

} // namespace
} // namespace ferrule
