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

/// Only allocations and constants are known to be aligned.
bool isUsable(View view, int64_t alignment) {
  size_t rank = mergeLeadingAxes(&view, view.rank());
  bool isDense = rank == 0 || (rank == 1 && equals(view.strides[0], 1));
  return isDense &&
         (alignment == 1 ||
          (isa_and_present<memref::AllocOp, memref::GetGlobalOp>(view.root.getDefiningOp()) &&
           (view.offset * elementBytes(view.elementType())).isMultipleOf(alignment)));
}

/// The part of `view` at `position` of its leading dimensions, which a size of 1 broadcasts.
View imageOf(LoopBuilder &b, View view, ArrayRef<Index> position) {
  for (auto [axis, at] : llvm::enumerate(position))
    if (!equals(view.sizes[axis], 1))
      view = view.slice(axis, at, b.constant(1));
  return view;
}

void align(nn::AccumulatingOpInterface op, int64_t alignment) {
  LoopBuilder b(op);
  View outputs = View::of(b, op.getOutput());
  unsigned last = op->getNumOperands() - 1;
  // A product has a matrix of each operand for a call, where its weights have a batch at all.
  bool isProduct = isa<nn::MatmulOp>(*op);
  SmallVector<std::pair<unsigned, View>> operands{{0, View::of(b, op.getInput())}, {last, outputs}};
  if (isProduct)
    operands.emplace_back(1, View::of(b, op->getOperand(1)));
  auto images =
      llvm::map_to_vector(ArrayRef(outputs.sizes).take_front(isProduct ? outputs.rank() - 2 : 1),
                          [](Index count) { return LoopRange{"image", count}; });
  b.nest(images, [&](ArrayRef<Index> at) {
    op->moveBefore(b.getBlock(), b.getInsertionPoint());
    for (auto &[number, whole] : operands) {
      b.setInsertionPoint(op);
      bool isOutput = number == last;
      View image = whole.rank() == outputs.rank() ? imageOf(b, whole, at) : whole;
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
      op->setOperand(number, operand);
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
