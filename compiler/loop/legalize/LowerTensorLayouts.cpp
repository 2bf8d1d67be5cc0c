#include "loop/legalize/Passes.h"
#include "loop/support/View.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERTENSORLAYOUTSPASS
#include "loop/legalize/Passes.h.inc"

bool allocatesWithLayout(Operation *op) {
  return isa<memref::AllocOp, memref::AllocaOp>(op) &&
         !cast<MemRefType>(op->getResultTypes().front()).getLayout().isIdentity();
}

namespace {

template <typename Access> void applyLayout(Access access, AffineMap layout, Value storage) {
  LoopBuilder b(access);
  Indices at = b.apply(layout, b.indices(getAsOpFoldResult(access.getIndices())));
  access.getIndicesMutable().assign(llvm::map_to_vector(at, [&](Index i) { return b.value(i); }));
  access.getMemrefMutable().assign(storage);
}

template <typename Allocation> LogicalResult lowerLayout(Allocation allocation) {
  MemRefType type = allocation.getType();
  AffineMap layout = type.getLayout().getAffineMap();
  if (!type.hasStaticShape() || layout.getNumSymbols() != 0)
    return allocation.emitError("a buffer with a layout needs a static shape and static strides");
  SmallVector<int64_t> extents;
  for (AffineExpr position : layout.getResults()) {
    std::optional<Interval> bounds =
        boundsOver(simplifyAffineExpr(position, layout.getNumDims(), 0), layout.getNumDims(),
                   [&](unsigned axis) {
                     return Interval{0, std::max<int64_t>(type.getDimSize(axis), 1) - 1};
                   });
    if (!bounds || bounds->min < 0)
      return allocation.emitError("the layout of this buffer can give a negative position");
    extents.push_back(bounds->max + 1);
  }
  LoopBuilder b(allocation);
  auto storage = Allocation::create(
      b, MemRefType::get(extents, type.getElementType(), AffineMap(), type.getMemorySpace()));
  storage->setDiscardableAttrs(allocation->getDiscardableAttrDictionary());
  for (Operation *user : llvm::make_early_inc_range(allocation->getUsers()))
    TypeSwitch<Operation *>(user).template Case<memref::LoadOp, memref::StoreOp>(
        [&](auto access) { applyLayout(access, layout, storage); });

  if (!allocation.use_empty()) {
    if (!type.isStrided() || type.getMemorySpace())
      return allocation->user_begin()->emitOpError(
          "takes a buffer whose layout allows only loads and stores");
    auto [strides, offset] = type.getStridesAndOffset();
    View view{storage, b.constant(offset), getAffineConstantExprs(type.getShape(), b.getContext()),
              getAffineConstantExprs(strides, b.getContext())};
    allocation.replaceAllUsesWith(memref::CastOp::create(b, type, view.materialize(b)).getResult());
  }
  allocation.erase();
  return success();
}

struct LowerTensorLayouts : impl::LowerTensorLayoutsPassBase<LowerTensorLayouts> {
  void runOnOperation() override {
    SmallVector<Operation *> allocations;
    getOperation().walk([&](Operation *op) {
      if (allocatesWithLayout(op))
        allocations.push_back(op);
    });
    if (allocations.empty())
      return markAllAnalysesPreserved();
    for (Operation *op : allocations) {
      auto onStack = dyn_cast<memref::AllocaOp>(op);
      if (failed(onStack ? lowerLayout(onStack) : lowerLayout(cast<memref::AllocOp>(op))))
        return signalPassFailure();
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
