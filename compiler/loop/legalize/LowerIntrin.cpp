#include "analysis/Bounds.h"
#include "loop/legalize/Passes.h"
#include "loop/support/LoopBuilder.h"
#include "target/Target.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERINTRINPASS
#include "loop/legalize/Passes.h.inc"

/// These functions magnify no error in their argument, and round more coarsely than a product.
static bool feedsOnlyErfOrTanh(Operation *op) {
  return llvm::all_of(op->getUsers(), llvm::IsaPred<math::ErfOp, math::TanhOp>);
}

bool hasIntrinsicRule(Operation *op) {
  if (isa<arith::DivFOp>(op))
    return feedsOnlyErfOrTanh(op);
  return isa<arith::FloorDivSIOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
             arith::MaxNumFOp, arith::MinNumFOp, math::PowFOp, math::FPowIOp, math::IsNaNOp,
             math::IsInfOp, math::IsFiniteOp>(op);
}

namespace {

using Predicate = arith::CmpFPredicate;

Value lowerDivision(LoopBuilder &b, Operation *op) {
  Value x = op->getOperand(0);
  std::optional<int64_t> divisor = positiveConstant(op->getOperand(1));
  if (!divisor || !llvm::isPowerOf2_64(*divisor) || !x.getType().isIntOrIndex())
    return {};
  // A shift rounds down, and these two round towards zero.
  if (isa<arith::DivSIOp, arith::RemSIOp>(op) && rangeOf(x).min < 0)
    return {};
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantOp::create(b, b.getIntegerAttr(x.getType(), value));
  };
  if (isa<arith::RemSIOp, arith::RemUIOp>(op))
    return arith::AndIOp::create(b, x, constant(*divisor - 1));
  Value places = constant(llvm::Log2_64(*divisor));
  if (isa<arith::DivUIOp>(op))
    return arith::ShRUIOp::create(b, x, places);
  return arith::ShRSIOp::create(b, x, places);
}

Value multiplyByReciprocal(LoopBuilder &b, arith::DivFOp division) {
  APFloat divisor(0.0F);
  if (!division.getType().isF32() || !matchPattern(division.getRhs(), m_ConstantFloat(&divisor)))
    return {};
  APFloat reciprocal = APFloat(1.0F) / divisor;
  if (!reciprocal.isNormal())
    return {};
  Value factor = arith::ConstantFloatOp::create(b, b.getF32Type(), reciprocal);
  return arith::MulFOp::create(b, division.getLhs(), factor);
}

Value lowerPower(LoopBuilder &b, Operation *op) {
  APFloat exponent(0.0F);
  bool isSquare =
      positiveConstant(op->getOperand(1)) == 2 ||
      (matchPattern(op->getOperand(1), m_ConstantFloat(&exponent)) && exponent.isExactlyValue(2));
  Value x = op->getOperand(0);
  if (isSquare)
    return arith::MulFOp::create(b, x, x);
  if (!exponent.isExactlyValue(0.5) || !x.getType().isF32())
    return {};
  // The power of minus zero and of minus infinity is positive, unlike their roots.
  Value size = math::AbsFOp::create(b, x);
  Value infinity = arith::ConstantOp::create(b, b.getF32FloatAttr(INFINITY));
  Value isInfinite = arith::CmpFOp::create(b, Predicate::OEQ, size, infinity);
  return math::AbsFOp::create(
      b, math::SqrtOp::create(b, arith::SelectOp::create(b, isInfinite, size, x)));
}

Value lowerForAnyTarget(LoopBuilder &b, Operation *op) {
  if (isa<arith::FloorDivSIOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op))
    return lowerDivision(b, op);
  if (auto division = dyn_cast<arith::DivFOp>(op))
    return multiplyByReciprocal(b, division);
  return isa<math::PowFOp, math::FPowIOp>(op) ? lowerPower(b, op) : Value();
}

Value lowerForVectors(LoopBuilder &b, Operation *op) {
  if (!op->getOperand(0).getType().isF32())
    return {};
  Value x = op->getOperand(0);
  auto isNan = [&](Value v) -> Value { return arith::CmpFOp::create(b, Predicate::UNE, v, v); };
  auto compareWithInfinity = [&](Predicate predicate) -> Value {
    Value infinity = arith::ConstantOp::create(b, b.getF32FloatAttr(INFINITY));
    return arith::CmpFOp::create(b, predicate, math::AbsFOp::create(b, x), infinity);
  };
  auto pickNumber = [&](Predicate predicate) -> Value {
    Value y = op->getOperand(1);
    Value wins = arith::CmpFOp::create(b, predicate, x, y);
    return arith::SelectOp::create(b, arith::OrIOp::create(b, wins, isNan(y)), x, y);
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::IsNaNOp) { return isNan(x); })
      .Case([&](math::IsInfOp) { return compareWithInfinity(Predicate::OEQ); })
      .Case([&](math::IsFiniteOp) { return compareWithInfinity(Predicate::OLT); })
      .Case([&](arith::MaxNumFOp) { return pickNumber(Predicate::OGT); })
      .Case([&](arith::MinNumFOp) { return pickNumber(Predicate::OLT); })
      .Default(Value());
}

struct LowerIntrin : impl::LowerIntrinPassBase<LowerIntrin> {
  void runOnOperation() override {
    bool hasVectors = Target::of(getOperation()).vector.lanes > 1;
    getOperation().walk([&](Operation *op) {
      if (!hasIntrinsicRule(op))
        return;
      LoopBuilder b(op);
      Value lowered = lowerForAnyTarget(b, op);
      if (!lowered && hasVectors)
        lowered = lowerForVectors(b, op);
      if (!lowered)
        return;
      op->getResult(0).replaceAllUsesWith(lowered);
      op->erase();
    });
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
