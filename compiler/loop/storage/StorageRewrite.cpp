#include "analysis/Bounds.h"
#include "analysis/ControlFlow.h"
#include "analysis/Signature.h"
#include "ir/Constants.h"
#include "ir/OutputMarks.h"
#include "loop/storage/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_STORAGEREWRITEPASS
#include "loop/storage/Passes.h.inc"

namespace {

constexpr int64_t kAlignment = 64;
/// Far beyond any machine, and small enough that sums of sizes cannot overflow.
constexpr int64_t kLargestBuffer = int64_t{1} << 44;
/// The same for a buffer that is sized on each run, at the limits of the dimensions.
constexpr int64_t kLargestGrowingBuffer = int64_t{1} << 60;
/// How often the planner retries with the topmost buffer moved to the front of the order.
constexpr int kRefinements = 32;

struct Buffer {
  memref::AllocOp alloc;
  int64_t bytes;
  /// The first and last step that use it.
  int64_t first = INT64_MAX, last = -1;
  int64_t offset = 0;
  /// Set instead, for a buffer that is placed on each run.
  Value runtimeOffset;

  [[nodiscard]] bool isLiveWith(const Buffer &other) const {
    return first <= other.last && other.first <= last;
  }
};

std::optional<int64_t> largestSize(memref::AllocOp alloc, int64_t limit) {
  std::optional<int64_t> bytes = elementBytes(alloc.getType().getElementType());
  for (OpFoldResult size : alloc.getMixedSizes()) {
    std::optional<Interval> bounds = boundsOf(size);
    bytes = bounds ? llvm::checkedMul(*bytes, std::max<int64_t>(bounds->max, 0)) : std::nullopt;
    if (!bytes || *bytes > limit)
      return std::nullopt;
  }
  return llvm::alignTo(*bytes, kAlignment);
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

/// Puts each buffer, in order, at the lowest offset that is free for its whole life, and returns
/// the arena's size. A buffer is compared only with those that live in the same periods.
int64_t placeFirstFit(ArrayRef<Buffer *> order) {
  constexpr int64_t kStepsInPeriod = 256;
  int64_t size = 0;
  DenseMap<int64_t, SmallVector<const Buffer *>> placedIn;
  for (Buffer *buffer : order) {
    SmallVector<std::pair<int64_t, int64_t>> taken;
    for (int64_t period :
         llvm::seq_inclusive(buffer->first / kStepsInPeriod, buffer->last / kStepsInPeriod)) {
      for (const Buffer *other : placedIn[period])
        if (buffer->isLiveWith(*other))
          taken.emplace_back(other->offset, other->offset + other->bytes);
      placedIn[period].push_back(buffer);
    }
    llvm::sort(taken);
    buffer->offset = 0;
    for (auto [begin, end] : taken)
      if (begin < buffer->offset + buffer->bytes)
        buffer->offset = std::max(buffer->offset, end);
    size = std::max(size, buffer->offset + buffer->bytes);
  }
  return size;
}

/// No plan is smaller than the most bytes live at once, and that is reached when one is first used.
int64_t largestLiveSet(ArrayRef<Buffer *> buffers) {
  std::map<int64_t, int64_t> change;
  for (const Buffer *buffer : buffers) {
    change[buffer->first] += buffer->bytes;
    change[buffer->last + 1] -= buffer->bytes;
  }
  int64_t live = 0;
  int64_t largest = 0;
  for (auto [step, bytes] : change) {
    live += bytes;
    largest = std::max(largest, live);
  }
  return largest;
}

/// Largest first is usually optimal. Where it is not, a small buffer that lives long has landed on
/// top, and placing it first lets the others fit around it.
int64_t plan(SmallVector<Buffer *> order) {
  // The buffers lie in program order, which breaks ties.
  llvm::sort(order, [](const Buffer *a, const Buffer *b) {
    return std::tie(b->bytes, a) < std::tie(a->bytes, b);
  });
  int64_t floor = largestLiveSet(order);
  SmallVector<Buffer *> best = order;
  int64_t bestSize = INT64_MAX;
  for (int attempt = 0; attempt < kRefinements && bestSize > floor; ++attempt) {
    int64_t size = placeFirstFit(order);
    if (size < bestSize) {
      best = order;
      bestSize = size;
    }
    auto *top = llvm::find_if(order, [&](const Buffer *b) { return b->offset + b->bytes == size; });
    if (top != order.end())
      std::rotate(order.begin(), top, top + 1);
  }
  return placeFirstFit(best);
}

AffineExpr bytesOverDims(memref::AllocOp alloc) {
  MemRefType type = alloc.getType();
  int64_t fixed = elementBytes(type.getElementType());
  for (int64_t size : type.getShape())
    fixed *= ShapedType::isDynamic(size) ? 1 : size;
  AffineExpr bytes = getAffineConstantExpr(fixed, alloc.getContext());
  for (Value size : alloc.getDynamicSizes())
    bytes = bytes * extremeOverDims(size, /*greatest=*/true);
  return bytes.ceilDiv(kAlignment) * kAlignment;
}

/// For dimensions with no bound. Buffers of fixed sizes are planned as ever, at the arena's start.
/// The others follow in slots: those that are never live together share one, which is as large as
/// the largest of them on each run. That wastes more than a plan for known sizes, but is cheap to
/// evaluate.
void planInSlots(func::FuncOp entry, unsigned numDims, SmallVector<Buffer *> buffers) {
  llvm::sort(buffers, [](const Buffer *a, const Buffer *b) {
    return std::tie(b->bytes, a) < std::tie(a->bytes, b);
  });
  SmallVector<Buffer *> fixed;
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
  Index offset = b.constant(plan(fixed));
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
      buffers[alloc] = {alloc, *bytes};
      return WalkResult::advance();
    });
    if (sized.wasInterrupted())
      return signalPassFailure();

    findLifetimes(entry, buffers);
    SmallVector<Buffer *> order;
    for (Buffer &buffer : llvm::make_second_range(buffers)) {
      if (!reuse || buffer.last < 0)
        buffer.first = buffer.last = 0;
      order.push_back(&buffer);
    }
    Builder builder(&getContext());
    if (grows)
      planInSlots(entry, signature->dims.size(), order);
    auto arenaType =
        MemRefType::get({grows ? ShapedType::kDynamic : plan(order)}, builder.getI8Type());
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
