#include "analysis/ControlFlow.h"
#include "analysis/Signature.h"
#include "ir/Constants.h"
#include "loop/bufferize/Passes.h"
#include "loop/support/View.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FILLBORDERSWHOLEPASS
#include "loop/bufferize/Passes.h.inc"

namespace {

/// Up to this length, writing all of a row costs little more than writing its two ends.
constexpr int64_t kLongestRefilledRowBytes = 128;

struct PaddedBuffer {
  Operation *firstUser;
  SmallVector<linalg::FillOp> borders;
};

void fillWhole(memref::AllocOp alloc, const PaddedBuffer &buffer) {
  MemRefType type = alloc.getType();
  auto valueOf = [](linalg::FillOp fill) {
    TypedAttr value;
    matchPattern(fill.value(), m_Constant(&value));
    return value;
  };
  auto values = llvm::map_to_vector(buffer.borders, valueOf);
  auto isDense = [](linalg::FillOp fill) {
    LoopBuilder b(fill);
    View view = View::of(b, fill.output());
    return mergeLeadingAxes(&view, view.rank()) <= 1 &&
           (view.rank() == 0 || equals(view.strides[0], 1));
  };
  if (values.empty() || !values.front() || !llvm::all_equal(values) || !type.hasStaticShape() ||
      llvm::all_of(buffer.borders, isDense) ||
      type.getShape().back() * elementBytes(type.getElementType()) > kLongestRefilledRowBytes)
    return;
  // At the location of the first writer, whose layer it then joins.
  LoopBuilder b(buffer.firstUser);
  Value value = arith::ConstantOp::create(b, values.front());
  linalg::FillOp::create(b, value, alloc.getResult());
  for (linalg::FillOp border : buffer.borders)
    border.erase();
}

void fillBordersIn(Block &block) {
  llvm::MapVector<Operation *, PaddedBuffer> buffers;
  for (Operation &step : block) {
    step.walk([&](Operation *op) {
      bool isBorder = mark::kBorder.takeFrom(op) && op == &step;
      for (Value operand : op->getOperands()) {
        if (!isa<MemRefType>(operand.getType()) || isMemoryEffectFree(op))
          continue;
        auto alloc = loop::underlyingBuffer(operand).getDefiningOp<memref::AllocOp>();
        if (!alloc || alloc->getBlock() != &block)
          continue;
        PaddedBuffer &buffer = buffers.insert({alloc, {&step, {}}}).first->second;
        if (isBorder)
          buffer.borders.push_back(cast<linalg::FillOp>(op));
      }
    });
  }
  for (auto &[alloc, buffer] : buffers)
    fillWhole(cast<memref::AllocOp>(alloc), buffer);
}

struct FillBordersWhole : impl::FillBordersWholePassBase<FillBordersWhole> {
  void runOnOperation() override {
    // Inner blocks first, since the walk of an outer one takes their marks.
    if (func::FuncOp entry = findEntry(getOperation()))
      for (SmallVector<Block *> blocks = layerBlocks(entry); Block *block : llvm::reverse(blocks))
        fillBordersIn(*block);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
