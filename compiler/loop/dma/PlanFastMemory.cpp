#include "analysis/ControlFlow.h"
#include "analysis/Decisions.h"
#include "analysis/Signature.h"
#include "ir/Constants.h"
#include "loop/dma/Passes.h"
#include "loop/dma/Transfers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_PLANFASTMEMORYPASS
#include "loop/dma/Passes.h.inc"

namespace {

struct Resident {
  memref::AllocOp alloc;
  int64_t bytes;
  /// The first and last step that use it.
  int64_t first = INT64_MAX, last = -1;
  int64_t offset = 0;
};

/// The staging buffers, in the order of their allocation.
SmallVector<Resident> findResidents(func::FuncOp entry, const FastMemory &memory) {
  llvm::MapVector<Value, Resident> buffers;
  for (auto alloc : stepsOf<memref::AllocOp>(entry)) {
    if (!mark::kFast.isOn(alloc) || !alloc.getType().hasStaticShape())
      continue;
    MemRefType type = alloc.getType();
    int64_t bytes = type.getNumElements() * elementBytes(type.getElementType());
    buffers[alloc] = {alloc, static_cast<int64_t>(llvm::alignTo(bytes, memory.lineBytes))};
  }
  Timeline timeline(entry);
  for (Operation *step : timeline.steps()) {
    step->walk([&](Operation *op) {
      for (Value operand : op->getOperands()) {
        auto *found = buffers.find(loop::underlyingBuffer(operand));
        if (found == buffers.end() || isa<ViewLikeOpInterface>(op))
          continue;
        Resident &buffer = found->second;
        auto [first, last] = timeline.span(step, buffer.alloc);
        buffer.first = std::min(buffer.first, first);
        buffer.last = std::max(buffer.last, last);
      }
    });
  }
  return llvm::to_vector(llvm::make_second_range(buffers));
}

/// The lowest offset from `begin` that is free for all of the buffer's life.
int64_t firstFit(const Resident &buffer, ArrayRef<Resident *> byOffset, int64_t begin) {
  for (const Resident *other : byOffset) {
    if (other->offset >= begin + buffer.bytes)
      break;
    if (buffer.first <= other->last && other->first <= buffer.last)
      begin = std::max(begin, other->offset + other->bytes);
  }
  return begin;
}

void moveToFastMemory(func::FuncOp entry, ArrayRef<Resident *> placed, int64_t bytes) {
  LoopBuilder b(&entry.front().front());
  b.setLoc(placed.front()->alloc.getLoc());
  Value memory = loop::FastMemoryOp::create(b, MemRefType::get({bytes}, b.getI8Type()));
  for (Resident *buffer : placed) {
    memref::AllocOp alloc = buffer->alloc;
    b.setInsertionPoint(alloc);
    b.setLoc(alloc.getLoc());
    auto view = memref::ViewOp::create(b, alloc.getType(), memory,
                                       b.value(b.constant(buffer->offset)), ValueRange());
    view->setDiscardableAttrs(alloc->getDiscardableAttrDictionary());
    alloc.replaceAllUsesWith(view.getResult());
    alloc.erase();
  }
}

struct PlanFastMemory : impl::PlanFastMemoryPassBase<PlanFastMemory> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry)
      return;
    FastMemory memory = Target::of(getOperation()).fastMemory;
    int64_t guard = fastMemoryGuard(getOperation(), memory);
    SmallVector<Resident> residents = findResidents(entry, memory);
    SmallVector<Resident *> placed;
    int64_t used = 0;
    for (Resident &buffer : residents) {
      buffer.offset = firstFit(buffer, placed, guard);
      if (buffer.offset + buffer.bytes > memory.bytes) {
        buffer.alloc.emitError("a staging buffer does not fit in fast memory");
        return signalPassFailure();
      }
      auto isLower = [](const Resident *a, const Resident *b) { return a->offset < b->offset; };
      placed.insert(llvm::upper_bound(placed, &buffer, isLower), &buffer);
      used = std::max(used, buffer.offset + buffer.bytes);
      noteDecision(buffer.alloc.getLoc(),
                   llvm::formatv(
                       "keeps a staging buffer of {0} bytes at {1} offset {2}, of {3} bytes in all",
                       buffer.bytes, memory.name, buffer.offset, memory.bytes));
    }
    if (!placed.empty())
      moveToFastMemory(entry, placed, used);
  }
};

} // namespace
} // namespace ferrule
