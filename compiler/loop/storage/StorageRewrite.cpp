#include "analysis/Bounds.h"
#include "analysis/ControlFlow.h"
#include "analysis/Signature.h"
#include "ir/Constants.h"
#include "ir/OutputMarks.h"
#include "ir/StorageMarks.h"
#include "loop/storage/Passes.h"
#include "loop/support/ArenaPlacement.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_STORAGEREWRITEPASS
#include "loop/storage/Passes.h.inc"

namespace {

/// Far beyond any machine, and small enough that sums of sizes cannot overflow.
constexpr int64_t kLargestBuffer = int64_t{1} << 44;
/// The same for a buffer that is sized on each run, at the limits of the dimensions.
constexpr int64_t kLargestGrowingBuffer = int64_t{1} << 60;

struct Buffer : ArenaBlock {
  memref::AllocOp alloc;
  /// Set instead of the offset, for a buffer that is placed on each run.
  Value runtimeOffset;
};

std::optional<int64_t> largestSize(memref::AllocOp alloc, int64_t limit) {
  std::optional<int64_t> bytes = elementBytes(alloc.getType().getElementType());
  for (OpFoldResult size : alloc.getMixedSizes()) {
    std::optional<Interval> bounds = boundsOf(size);
    bytes = bounds ? llvm::checkedMul(*bytes, std::max<int64_t>(bounds->max, 0)) : std::nullopt;
    if (!bytes || *bytes > limit)
      return std::nullopt;
  }
  return llvm::alignTo(*bytes, kArenaAlignment);
}

void findLifetimes(func::FuncOp entry, llvm::MapVector<Value, Buffer> &buffers) {
  Timeline timeline(entry);
  for (Operation *step : timeline.steps()) {
    step->walk([&](Operation *op) {
      if (isa<ViewLikeOpInterface>(op))
        return;
      for (Value operand : op->getOperands()) {
        auto *found = buffers.find(loop::underlyingBuffer(operand));
        if (found == buffers.end())
          continue;
        Buffer &buffer = found->second;
        auto [first, last] = timeline.span(step, buffer.alloc);
        buffer.first = std::min(buffer.first, first);
        buffer.last = std::max(buffer.last, last);
      }
    });
  }
}

void readMarks(llvm::MapVector<Value, Buffer> &buffers) {
  DenseMap<int64_t, const Buffer *> numbered;
  for (Buffer &buffer : llvm::make_second_range(buffers)) {
    if (mark::kHoldsInput.isOn(buffer.alloc))
      buffer.first = 0;
    if (IntegerAttr number = mark::kOverwritten.of(buffer.alloc))
      numbered[number.getInt()] = &buffer;
  }
  for (Buffer &buffer : llvm::make_second_range(buffers)) {
    DenseI64ArrayAttr overwrites = mark::kOverwrites.of(buffer.alloc);
    const Buffer *other = overwrites ? numbered.lookup(overwrites[0]) : nullptr;
    if (other && other->last == buffer.first) {
      buffer.overwrites = other;
      buffer.lead = overwrites[1];
    }
  }
}

AffineExpr bytesOverDims(memref::AllocOp alloc) {
  MemRefType type = alloc.getType();
  int64_t fixed = elementBytes(type.getElementType());
  for (int64_t size : type.getShape())
    fixed *= ShapedType::isDynamic(size) ? 1 : size;
  AffineExpr bytes = getAffineConstantExpr(fixed, alloc.getContext());
  for (Value size : alloc.getDynamicSizes())
    bytes = bytes * extremeOverDims(size, /*greatest=*/true);
  return bytes.ceilDiv(kArenaAlignment) * kArenaAlignment;
}

/// For dimensions with no bound. Buffers of fixed sizes are planned as ever, at the arena's start.
/// The others follow in slots: those that are never live together share one, which is as large as
/// the largest of them on each run. That wastes more than a plan for known sizes, but is cheap to
/// evaluate.
void planInSlots(func::FuncOp entry, unsigned numDims, SmallVector<Buffer *> buffers) {
  llvm::sort(buffers, [](const Buffer *a, const Buffer *b) {
    return std::tie(b->bytes, a) < std::tie(a->bytes, b);
  });
  SmallVector<ArenaBlock *> fixed;
  SmallVector<SmallVector<Buffer *>> slots;
  for (Buffer *buffer : buffers) {
    if (buffer->alloc.getType().hasStaticShape()) {
      fixed.push_back(buffer);
      continue;
    }
    auto *slot = llvm::find_if(slots, [&](ArrayRef<Buffer *> members) {
      return llvm::none_of(members,
                           [&](const Buffer *other) { return buffer->isLiveWith(*other); });
    });
    (slot == slots.end() ? slots.emplace_back() : *slot).push_back(buffer);
  }
  LoopBuilder b(&entry.front().front());
  b.setLoc(entry.getLoc());
  Index offset = b.constant(placeBlocks(fixed));
  SmallVector<AffineMap> sizes{AffineMap::get(0, numDims, offset)};
  for (ArrayRef<Buffer *> members : slots) {
    b.setLoc(members.front()->alloc.getLoc());
    offset = b.let("offset", offset);
    SetVector<AffineExpr> candidates;
    candidates.insert(b.constant(0));
    for (Buffer *buffer : members) {
      buffer->runtimeOffset = b.value(offset);
      candidates.insert(bytesOverDims(buffer->alloc));
    }
    sizes.push_back(AffineMap::get(0, numDims, candidates.getArrayRef(), entry.getContext()));
    if (sizes.size() <= slots.size())
      offset = offset + b.index(affine::AffineMaxOp::create(
                                    b, sizes.back(), entry.getArguments().take_front(numDims))
                                    .getResult());
  }
  mark::kArenaSlots.set(entry, b.getAffineMapArrayAttr(sizes));
}

struct StorageRewrite : impl::StorageRewritePassBase<StorageRewrite> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(pinSignature(getOperation())))
      return signalPassFailure();
    func::FuncOp entry = findEntry(getOperation());
    unsigned arenaIndex = entry ? entry.getNumArguments() : 0;
    if (!entry || (arenaIndex > 0 && mark::kArena.isOn(entry, arenaIndex - 1)))
      return;
    FailureOr<Signature> signature =
        Signature::isPresent(entry) ? Signature::read(entry) : Signature();
    if (failed(signature))
      return signalPassFailure();
    bool grows = signature->hasUnboundedDims();
    llvm::MapVector<Value, Buffer> buffers;
    WalkResult sized = entry.walk([&](memref::AllocOp alloc) {
      if (alloc->getParentOfType<scf::ParallelOp>() || alloc->getParentOfType<loop::RangesOp>())
        return WalkResult(alloc.emitError("workers would share this buffer's place in the arena; "
                                          "give each its own with memref.alloca"));
      std::optional<int64_t> bytes =
          largestSize(alloc, grows ? kLargestGrowingBuffer : kLargestBuffer);
      if (!bytes)
        return WalkResult(alloc.emitError("the size of this result has no bound below 16 TiB"));
      buffers[alloc] = {{*bytes}, alloc};
      return WalkResult::advance();
    });
    if (sized.wasInterrupted())
      return signalPassFailure();

    findLifetimes(entry, buffers);
    if (reuse)
      readMarks(buffers);
    SmallVector<Buffer *> order;
    for (Buffer &buffer : llvm::make_second_range(buffers)) {
      if (!reuse || buffer.last < 0)
        buffer.first = buffer.last = 0;
      order.push_back(&buffer);
    }
    Builder builder(&getContext());
    if (grows)
      planInSlots(entry, signature->dims.size(), order);
    auto arenaType = MemRefType::get(
        {grows ? ShapedType::kDynamic : placeBlocks(llvm::to_vector_of<ArenaBlock *>(order))},
        builder.getI8Type());
    if (failed(entry.insertArgument(
            arenaIndex, arenaType,
            builder.getDictionaryAttr({{mark::kArena.name, builder.getUnitAttr()}}),
            entry.getLoc())))
      return signalPassFailure();
    for (Buffer *buffer : order) {
      memref::AllocOp alloc = buffer->alloc;
      LoopBuilder b(alloc);
      Value offset =
          buffer->runtimeOffset ? buffer->runtimeOffset : b.value(b.constant(buffer->offset));
      auto view = memref::ViewOp::create(b, alloc.getType(), entry.getArgument(arenaIndex), offset,
                                         alloc.getDynamicSizes());
      view->setDiscardableAttrs(alloc->getDiscardableAttrDictionary());
      alloc.replaceAllUsesWith(view.getResult());
      alloc.erase();
    }
  }
};

} // namespace
} // namespace ferrule
