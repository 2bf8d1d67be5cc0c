#include "analysis/Decisions.h"
#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "loop/dma/Transfers.h"
#include "target/c7x/Passes.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_ALIGNLIBRARYOPERANDSPASS
#include "target/c7x/Passes.h.inc"

namespace {

/// Only allocations are known to be aligned.
bool isUsable(View view, int64_t alignment) {
  size_t rank = mergeLeadingAxes(&view, view.rank());
  bool isDense = rank == 0 || (rank == 1 && equals(view.strides[0], 1));
  return isDense && (alignment == 1 ||
                     (view.root.getDefiningOp<memref::AllocOp>() &&
                      (view.offset * elementBytes(view.elementType())).isMultipleOf(alignment)));
}

void align(nn::AccumulatingOpInterface op, int64_t alignment) {
  LoopBuilder b(op);
  View inputs = View::of(b, op.getInput());
  View outputs = View::of(b, op.getOutput());
  b.nest({{"image", inputs.sizes[0]}}, [&](ArrayRef<Index> at) {
    op->moveBefore(b.getBlock(), b.getInsertionPoint());
    b.setInsertionPoint(op);
    for (bool isOutput : {false, true}) {
      View image = (isOutput ? outputs : inputs).slice(0, at[0], b.constant(1));
      Value operand = image.materialize(b);
      if (!isUsable(image, alignment)) {
        noteDecision(op.getLoc(), llvm::formatv("copies its {0} through a dense, aligned buffer",
                                                isOutput ? "output" : "input"));
        Value aligned = allocateForLayer(b, "aligned", image.elementType(),
                                         cast<MemRefType>(operand.getType()).getShape());
        if (isOutput)
          b.setInsertionPointAfter(op);
        memref::CopyOp::create(b, isOutput ? aligned : operand, isOutput ? operand : aligned);
        operand = aligned;
      }
      op->setOperand(isOutput ? op->getNumOperands() - 1 : 0, operand);
    }
  });
}

struct AlignLibraryOperands : impl::AlignLibraryOperandsPassBase<AlignLibraryOperands> {
  void runOnOperation() override {
    SmallVector<nn::AccumulatingOpInterface> calls;
    getOperation().walk([&](nn::AccumulatingOpInterface op) {
      if (LibraryCall::marks(op) && op->getNumResults() == 0)
        calls.push_back(op);
    });
    for (nn::AccumulatingOpInterface op : calls)
      align(op, LibraryCall::of(op)->alignment);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
