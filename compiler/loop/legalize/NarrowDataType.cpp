#include "analysis/Bounds.h"
#include "loop/legalize/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_NARROWDATATYPEPASS
#define GEN_PASS_DEF_FORCENARROWINDEXTOINT32PASS
#include "loop/legalize/Passes.h.inc"

namespace {

/// The least value is left out, since the printer may negate a term.
bool fits(std::optional<Interval> range, unsigned bits) {
  return range && range->min > llvm::minIntN(bits) && range->max <= llvm::maxIntN(bits);
}

bool isWiderThan(Type type, unsigned bits) {
  return type.isIndex() || (type.isSignlessInteger() && type.getIntOrFloatBitWidth() > bits);
}

bool boundsFit(scf::ForOp loop, unsigned bits) {
  Interval end = rangeOf(loop.getUpperBound()), step = rangeOf(loop.getStep());
  // The counter passes the end by up to a step before the loop stops.
  return fits(rangeOf(loop.getLowerBound()), bits) && fits(end, bits) && fits(step, bits) &&
         fits(Interval{0, end.max + step.max - 1}, bits);
}

/// C computes in the width of the operands, so each step of an index must fit, not just its result.
bool usesFit(Value index, unsigned bits) {
  return llvm::all_of(index.getUsers(), [&](Operation *user) {
    return TypeSwitch<Operation *, bool>(user)
        .Case<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>([&](auto op) {
          bool allFit = true;
          op.getMap().walkExprs([&](AffineExpr part) {
            allFit =
                allFit && fits(boundsOf(part, op.getMap().getNumDims(), op.getOperands()), bits);
          });
          return allFit && usesFit(op, bits);
        })
        .Case<arith::AddIOp, arith::SubIOp, arith::MulIOp>(
            [&](auto op) { return fits(rangeOf(op), bits); })
        .Default(true);
  });
}

void narrow(scf::ForOp loop, unsigned bits) {
  LoopBuilder b(loop);
  Type type = b.getIntegerType(bits);
  for (OpOperand &bound : loop->getOpOperands().take_front(loop.getNumControlOperands())) {
    if (std::optional<int64_t> constant = getConstantIntValue(bound.get()))
      bound.set(arith::ConstantIntOp::create(b, type, *constant));
    else if (bound.get().getType().isIndex())
      bound.set(arith::IndexCastOp::create(b, type, bound.get()));
    else
      bound.set(arith::TruncIOp::create(b, type, bound.get()));
  }
  Value counter = loop.getInductionVar();
  Type wide = counter.getType();
  counter.setType(type);
  b.setInsertionPointToStart(loop.getBody());
  Operation *widened = wide.isIndex() ? arith::IndexCastOp::create(b, wide, counter).getOperation()
                                      : arith::ExtSIOp::create(b, wide, counter).getOperation();
  counter.replaceAllUsesExcept(widened->getResult(0), widened);
  if (wide.isIndex())
    mark::kNarrow.set(widened);
}

SmallVector<scf::ForOp> loopsWiderThan(ModuleOp module, unsigned bits) {
  SmallVector<scf::ForOp> loops;
  module.walk([&](scf::ForOp loop) {
    if (isWiderThan(loop.getInductionVar().getType(), bits) && !loop.getUnsignedCmp())
      loops.push_back(loop);
  });
  return loops;
}

struct NarrowDataType : impl::NarrowDataTypePassBase<NarrowDataType> {
  using Base::Base;

  void runOnOperation() override {
    unsigned bits = targetBits;
    if (!llvm::is_contained({8U, 16U, 32U}, bits)) {
      getOperation().emitError() << "target-bits must be 8, 16 or 32, not " << bits;
      return signalPassFailure();
    }
    SmallVector<scf::ForOp> loops = loopsWiderThan(getOperation(), bits);
    llvm::erase_if(loops, [&](scf::ForOp loop) {
      Value counter = loop.getInductionVar();
      return !boundsFit(loop, bits) || (counter.getType().isIndex() && !usesFit(counter, bits));
    });
    for (scf::ForOp loop : loops)
      narrow(loop, bits);
    eraseDeadCode(getOperation());
  }
};

constexpr unsigned kForcedBits = 32;

LogicalResult checkForcible(Operation *op) {
  auto holdsWideIntegers = [](Type type) {
    auto buffer = dyn_cast<MemRefType>(type);
    return buffer && isWiderThan(buffer.getElementType(), kForcedBits);
  };
  if (auto function = dyn_cast<func::FuncOp>(op);
      function && llvm::any_of(function.getArgumentTypes(), holdsWideIntegers))
    return op->emitError("cannot force indices to 32 bits: an argument holds wider integers");
  if (isa<memref::AllocOp, memref::AllocaOp>(op) && holdsWideIntegers(op->getResultTypes()[0])) {
    auto type = cast<MemRefType>(op->getResultTypes()[0]);
    if (isa<memref::AllocOp>(op) || !type.hasStaticShape() || type.getNumElements() != 1)
      return op->emitError("cannot force indices to 32 bits: this buffer holds wider integers");
  }
  if (auto loop = dyn_cast<scf::ForOp>(op))
    for (Value bound : op->getOperands().take_front(loop.getNumControlOperands()))
      if (!llvm::isIntN(kForcedBits, getConstantIntValue(bound).value_or(0)))
        return op->emitError("cannot force indices to 32 bits: a bound of this loop does not fit");
  return success();
}

struct ForceNarrowIndexToInt32 : impl::ForceNarrowIndexToInt32PassBase<ForceNarrowIndexToInt32> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.walk([](Operation *op) { return WalkResult(checkForcible(op)); }).wasInterrupted())
      return signalPassFailure();
    for (scf::ForOp loop : loopsWiderThan(module, kForcedBits))
      narrow(loop, kForcedBits);
    eraseDeadCode(module);
  }
};

} // namespace
} // namespace ferrule
