#include "analysis/ControlFlow.h"
#include "analysis/Signature.h"
#include "loop/bufferize/Passes.h"
#include "loop/support/View.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_ELIDECOPIESPASS
#include "loop/bufferize/Passes.h.inc"

namespace {

/// Calls `visit` on each use of `buffer`, or of a view of it, that is not itself a view.
bool allAccesses(Value buffer, function_ref<bool(OpOperand &)> visit) {
  return llvm::all_of(buffer.getUses(), [&](OpOperand &use) {
    if (isa<ViewLikeOpInterface>(use.getOwner()))
      return allAccesses(use.getOwner()->getResult(0), visit);
    return visit(use);
  });
}

bool writes(OpOperand &use) {
  return !isa<MemoryEffectOpInterface>(use.getOwner()) ||
         hasEffect<MemoryEffects::Write>(use.getOwner(), use.get());
}

/// Works on the copies and allocations of one block.
class CopyElider {
public:
  explicit CopyElider(Block &block) : block(block), b(&block.front()) {}

  void run() {
    // Last first, so that a destination has found its place before its parts are put in it.
    auto copies = llvm::to_vector(block.getOps<memref::CopyOp>());
    for (memref::CopyOp copy : llvm::reverse(copies))
      if (place(copy))
        elided.push_back(copy);
    for (memref::CopyOp copy : elided)
      copy.erase();
    rewriteAccesses();
  }

private:
  /// Whether `index` can be computed at the start of the block.
  bool isAvailable(Index index) {
    return llvm::all_of(b.operandsOf(index), [&](Value value) {
      return isa<BlockArgument>(value) || value.getParentBlock() != &block;
    });
  }

  bool isAvailable(const View &view) {
    auto available = [&](Index index) { return isAvailable(index); };
    return available(view.offset) && llvm::all_of(view.sizes, available) &&
           llvm::all_of(view.strides, available);
  }

  /// True only for slices of one buffer that lie apart along some dimension.
  bool areDisjoint(Value first, Value second) {
    auto x = first.getDefiningOp<memref::SubViewOp>();
    auto y = second.getDefiningOp<memref::SubViewOp>();
    if (!x || !y || x.getSource() != y.getSource() || !x.hasUnitStride() || !y.hasUnitStride())
      return false;
    auto endsBefore = [&](memref::SubViewOp p, memref::SubViewOp q, int64_t axis) {
      if (!p.isDynamicOffset(axis) && !p.isDynamicSize(axis) && !q.isDynamicOffset(axis))
        return p.getStaticOffset(axis) + p.getStaticSize(axis) <= q.getStaticOffset(axis);
      return b.isAtMost(b.index(p.getMixedOffsets()[axis]) + b.index(p.getMixedSizes()[axis]),
                        b.index(q.getMixedOffsets()[axis]));
    };
    return llvm::any_of(llvm::seq(x.getSourceType().getRank()), [&](int64_t axis) {
      return endsBefore(x, y, axis) || endsBefore(y, x, axis);
    });
  }

  /// Undoes the reshapes between an allocation and `source`, on the view `where`.
  memref::AllocOp traceToAllocation(Value source, View &where) {
    while (where) {
      Operation *op = source.getDefiningOp();
      if (auto expand = dyn_cast_or_null<memref::ExpandShapeOp>(op))
        where = where.collapse(expand.getReassociationIndices(), /*trusted=*/false);
      else if (auto collapse = dyn_cast_or_null<memref::CollapseShapeOp>(op))
        where = where.expand(collapse.getReassociationIndices(),
                             b.indices(sizesOf(b, b.getLoc(), collapse.getSrc())));
      else if (!isa_and_present<memref::CastOp>(op))
        return dyn_cast_or_null<memref::AllocOp>(op);
      source = op->getOperand(0);
    }
    return {};
  }

  /// The operation of the block in which `use` lies, if any.
  Operation *stepOf(OpOperand &use) { return block.findAncestorOpInBlock(*use.getOwner()); }

  /// Whether `copy` overwrites something in `root`, such as a state, that is still read when
  /// `source` is first written.
  bool isStillRead(Value root, Value source, memref::CopyOp copy) {
    Operation *first = copy;
    allAccesses(source, [&](OpOperand &use) {
      first = stepOf(use)->isBeforeInBlock(first) ? stepOf(use) : first;
      return true;
    });
    return !allAccesses(root, [&](OpOperand &use) {
      Operation *step = stepOf(use);
      return !step || writes(use) || step->isBeforeInBlock(first) || copy->isBeforeInBlock(step);
    });
  }

  bool place(memref::CopyOp copy) {
    b.setInsertionPoint(copy);
    View where = View::of(b, copy.getTarget(), placements);
    memref::AllocOp source = traceToAllocation(copy.getSource(), where);
    Value destination = loop::underlyingBuffer(copy.getTarget());
    if (!source || placements.contains(source) || source.getResult() == destination ||
        source->getBlock() != &block || destination.getParentBlock() != &block ||
        !isAvailable(where) || !isAvailable(View::of(b, where.root)))
      return false;

    bool isSoleWriter = allAccesses(destination, [&](OpOperand &use) {
      return use.getOwner() == copy || !writes(use) || areDisjoint(use.get(), copy.getTarget());
    });
    if (!isSoleWriter || isStillRead(where.root, source, copy))
      return false;
    placements[source] = where;
    bool isMovable = allAccesses(source, [&](OpOperand &use) {
      return (!writes(use) || stepOf(use)->isBeforeInBlock(copy)) &&
             View::of(b, use.get(), placements);
    });
    if (!isMovable)
      placements.erase(source);
    return isMovable;
  }

  void rewriteAccesses() {
    SetVector<Value> destinations;
    SmallVector<std::pair<OpOperand *, View>> accesses;
    for (auto alloc : block.getOps<memref::AllocOp>()) {
      if (!placements.contains(alloc))
        continue;
      b.setInsertionPoint(alloc);
      destinations.insert(placements[alloc].root);
      allAccesses(alloc, [&](OpOperand &use) {
        accesses.emplace_back(&use, View::of(b, use.get(), placements));
        return true;
      });
    }
    for (auto &[use, view] : accesses) {
      b.setInsertionPoint(use->getOwner());
      b.setLoc(use->getOwner()->getLoc());
      use->set(view.materialize(b));
    }
    // A destination is now written earlier than it was allocated.
    for (Value destination : destinations) {
      auto alloc = destination.getDefiningOp<memref::AllocOp>();
      if (!alloc)
        continue;
      alloc->moveBefore(&block, block.begin());
      b.setInsertionPoint(alloc);
      b.setLoc(alloc.getLoc());
      for (OpOperand &size : alloc.getDynamicSizesMutable())
        size.set(b.value(b.index(size.get())));
    }
  }

  Block &block;
  LoopBuilder b;
  View::Placements placements;
  SmallVector<memref::CopyOp> elided;
};

struct ElideCopies : impl::ElideCopiesPassBase<ElideCopies> {
  void runOnOperation() override {
    if (func::FuncOp entry = findEntry(getOperation()))
      for (Block *block : layerBlocks(entry))
        CopyElider(*block).run();
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
