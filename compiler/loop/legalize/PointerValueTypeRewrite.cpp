#include "loop/legalize/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_POINTERVALUETYPEREWRITEPASS
#include "loop/legalize/Passes.h.inc"

namespace {

/// A number that certainly divides `index`. It is 0 if the index is.
int64_t knownFactor(Value index) {
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return *constant;
  if (scf::ForOp loop = scf::getForInductionVarOwner(index);
      loop && loop.getInductionVar() == index)
    return std::gcd(knownFactor(loop.getLowerBound()), knownFactor(loop.getStep()));
  auto apply = index.getDefiningOp<affine::AffineApplyOp>();
  if (!apply)
    return 1;
  LoopBuilder b(apply);
  Indices scaled;
  for (auto [i, operand] : llvm::enumerate(apply.getOperands()))
    scaled.push_back(b.getAffineSymbolExpr(i) * knownFactor(operand));
  return b.apply(apply.getMap(), scaled).front().getLargestKnownDivisor();
}

/// The vector that `user` loads or stores whole, at a multiple of its length; otherwise null.
VectorType wholeVectorOf(Operation *user) {
  auto ifWhole = [](auto access, VectorType type) {
    int64_t lanes = type.getNumElements();
    return access.getStride() == 1 && getConstantIntValue(access.getCount()) == lanes &&
                   knownFactor(access.getOffset()) % lanes == 0
               ? type
               : VectorType();
  };
  return TypeSwitch<Operation *, VectorType>(user)
      .Case([&](loop::LoadOp load) { return ifWhole(load, load.getType()); })
      .Case([&](loop::StoreOp store) { return ifWhole(store, store.getValue().getType()); })
      .Default(VectorType());
}

void rewrite(memref::AllocaOp buffer) {
  MemRefType type = buffer.getType();
  VectorType vector = buffer.use_empty() ? VectorType() : wholeVectorOf(*buffer->user_begin());
  if (!vector || !type.hasStaticShape() || !type.getLayout().isIdentity() ||
      vector.getElementType() != type.getElementType() ||
      llvm::any_of(buffer->getUsers(), [&](Operation *op) { return wholeVectorOf(op) != vector; }))
    return;
  int64_t lanes = vector.getNumElements();
  buffer.getResult().setType(
      cast<MemRefType>(type.clone({llvm::divideCeilSigned(type.getNumElements(), lanes)}, vector)));
  for (Operation *user : llvm::to_vector(buffer->getUsers())) {
    LoopBuilder b(user);
    auto position = [&](Value offset) { return b.value(b.index(offset).floorDiv(lanes)); };
    if (auto load = dyn_cast<loop::LoadOp>(user))
      load.replaceAllUsesWith(
          memref::LoadOp::create(b, buffer, position(load.getOffset())).getResult());
    else if (auto store = dyn_cast<loop::StoreOp>(user))
      memref::StoreOp::create(b, store.getValue(), buffer, position(store.getOffset()));
    user->erase();
  }
}

struct PointerValueTypeRewrite : impl::PointerValueTypeRewritePassBase<PointerValueTypeRewrite> {
  void runOnOperation() override {
    SmallVector<memref::AllocaOp> buffers;
    getOperation().walk([&](memref::AllocaOp buffer) { buffers.push_back(buffer); });
    llvm::for_each(buffers, rewrite);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
