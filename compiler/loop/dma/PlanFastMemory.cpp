#include "analysis/ControlFlow.h"
#include "analysis/Decisions.h"
#include "analysis/Signature.h"
#include "analysis/Sources.h"
#include "ir/Constants.h"
#include "ir/LibraryCall.h"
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
  /// The library calls that take it as their input or output.
  SmallVector<std::pair<Operation *, StringRef>> calls;
  int64_t macsReading = 0;
  int64_t offset = 0;

  [[nodiscard]] bool isStaging() const { return mark::kFast.isOn(alloc); }
};

/// Staging buffers, then the activations of library calls, the most worked on first.
SmallVector<Resident> findCandidates(func::FuncOp entry, const FastMemory &memory) {
  llvm::MapVector<Value, Resident> buffers;
  for (auto alloc : stepsOf<memref::AllocOp>(entry)) {
    MemRefType type = alloc.getType();
    if (!type.hasStaticShape())
      continue;
    int64_t bytes = type.getNumElements() * elementBytes(type.getElementType());
    buffers[alloc] = {alloc, static_cast<int64_t>(llvm::alignTo(bytes, memory.lineBytes))};
  }
  Timeline timeline(entry);
  for (Operation *step : timeline.steps()) {
    step->walk([&](Operation *op) {
      std::optional<LibraryCall> call = LibraryCall::of(op);
      for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
        auto *found = buffers.find(loop::underlyingBuffer(operand));
        bool isActivation = number == 0 || number + 1 == op->getNumOperands();
        if (found == buffers.end() && call && isActivation)
          recordDecline(op, op->getLoc(),
                        "keeps an activation in " + memory.slowName +
                            ": it is the caller's, or its size is symbolic");
        if (found == buffers.end() || isa<ViewLikeOpInterface>(op))
          continue;
        Resident &buffer = found->second;
        auto [first, last] = timeline.span(step, buffer.alloc);
        buffer.first = std::min(buffer.first, first);
        buffer.last = std::max(buffer.last, last);
        if (call && isActivation)
          buffer.calls.emplace_back(op, number == 0 ? "input" : "output");
        if (call && number == 0)
          buffer.macsReading += call->macs;
      }
    });
  }
  SmallVector<Resident> candidates;
  for (Resident &buffer : llvm::make_second_range(buffers))
    if (buffer.isStaging() || !buffer.calls.empty())
      candidates.push_back(buffer);
  llvm::sort(candidates, [&](const Resident &a, const Resident &b) {
    std::pair first(a.isStaging(), a.macsReading), second(b.isStaging(), b.macsReading);
    return first != second ? first > second
                           : timeline.span(a.alloc, a.alloc) < timeline.span(b.alloc, b.alloc);
  });
  return candidates;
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
    SmallVector<Resident> candidates = findCandidates(entry, memory);
    SmallVector<Resident *> placed;
    int64_t used = 0;
    for (Resident &buffer : candidates) {
      buffer.offset = firstFit(buffer, placed, guard);
      if (buffer.offset + buffer.bytes <= memory.bytes) {
        auto isLower = [](const Resident *a, const Resident *b) { return a->offset < b->offset; };
        placed.insert(llvm::upper_bound(placed, &buffer, isLower), &buffer);
        used = std::max(used, buffer.offset + buffer.bytes);
        noteDecision(buffer.alloc.getLoc(),
                     llvm::formatv("keeps {0} of {1} bytes at {4} offset {2}, of {3} bytes in all",
                                   buffer.isStaging() ? "a staging buffer" : "an activation",
                                   buffer.bytes, buffer.offset, memory.bytes, memory.name));
        continue;
      }
      if (buffer.isStaging()) {
        buffer.alloc.emitError("a staging buffer does not fit in fast memory");
        return signalPassFailure();
      }
      for (auto [call, role] : buffer.calls)
        recordDecline(call, call->getLoc(),
                      "keeps its " + role + " in " + memory.slowName + ": " + memory.name +
                          " has no room for " + Twine(buffer.bytes) + " more bytes");
    }
    if (!placed.empty())
      moveToFastMemory(entry, placed, used);
  }
};

} // namespace
} // namespace ferrule
