#include "analysis/Bounds.h"
#include "loop/simplify/ControlOps.h"
#include "loop/simplify/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_STMTSIMPLIFYPASS
#include "loop/simplify/Passes.h.inc"

namespace {

void replace(Operation *op, Value value) {
  op->getResult(0).replaceAllUsesWith(value);
  op->erase();
}

/// Drops each division and remainder whose dividend stays between two multiples of the divisor.
AffineExpr simplifyDivisions(AffineExpr expr, unsigned numDims, ValueRange operands) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr;
  AffineExprKind kind = expr.getKind();
  AffineExpr left = simplifyDivisions(binary.getLHS(), numDims, operands);
  AffineExpr right = simplifyDivisions(binary.getRHS(), numDims, operands);
  auto divisor = dyn_cast<AffineConstantExpr>(right);
  if (kind != AffineExprKind::Add && kind != AffineExprKind::Mul && divisor &&
      divisor.getValue() > 0) {
    auto divide = [&](int64_t x) {
      return kind == AffineExprKind::CeilDiv ? llvm::divideCeilSigned(x, divisor.getValue())
                                             : llvm::divideFloorSigned(x, divisor.getValue());
    };
    if (std::optional<Interval> bounds = boundsOf(left, numDims, operands);
        bounds && divide(bounds->min) == divide(bounds->max))
      return kind == AffineExprKind::Mod
                 ? left - divide(bounds->min) * divisor.getValue()
                 : getAffineConstantExpr(divide(bounds->min), expr.getContext());
  }
  return left == binary.getLHS() && right == binary.getRHS()
             ? expr
             : getAffineBinaryOpExpr(kind, left, right);
}

void simplify(affine::AffineApplyOp op) {
  AffineMap map = op.getMap();
  AffineExpr expr = simplifyDivisions(map.getResult(0), map.getNumDims(), op.getOperands());
  bool hasConstant = llvm::any_of(
      op.getOperands(), [](Value operand) { return matchPattern(operand, m_Constant()); });
  if (expr == map.getResult(0) && !hasConstant)
    return;
  map = AffineMap::get(map.getNumDims(), map.getNumSymbols(), expr);
  SmallVector<Value> operands(op.getOperands());
  affine::canonicalizeMapAndOperands(&map, &operands);
  op.setMap(map);
  op->setOperands(operands);
}

template <typename Op> void simplifyExtreme(Op op) {
  LoopBuilder b(op);
  Indices all = b.apply(op.getMap(), b.indices(getAsOpFoldResult(op.getOperands())));
  for (Index candidate : all) {
    auto beats = [&](Index other) {
      return std::is_same_v<Op, affine::AffineMinOp> ? b.isAtMost(candidate, other)
                                                     : b.isAtMost(other, candidate);
    };
    if (llvm::all_of(all, beats))
      return replace(op, b.value(candidate));
  }
}

/// The operand that `op` gives whatever the values in its operands' ranges, or null.
Value decidedOperand(Operation *op) {
  if (!isa<arith::MinSIOp, arith::MaxSIOp, arith::RemSIOp, arith::RemUIOp>(op))
    return {};
  Interval left = rangeOf(op->getOperand(0)), right = rangeOf(op->getOperand(1));
  if (isa<arith::RemSIOp, arith::RemUIOp>(op))
    return left.min >= 0 && left.max < right.min ? op->getOperand(0) : Value();
  bool isMin = isa<arith::MinSIOp>(op);
  if (left.max <= right.min)
    return op->getOperand(isMin ? 0 : 1);
  return right.max <= left.min ? op->getOperand(isMin ? 1 : 0) : Value();
}

/// Upstream folds `x / x` and the like on the assumption that nothing divides by zero.
bool foldsSafely(Operation *op) {
  return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::AndIOp, arith::OrIOp,
             arith::XOrIOp, arith::SelectOp>(op) ||
         (isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp>(op) &&
          positiveConstant(op->getOperand(1)));
}

void simplifyValue(Operation *op) {
  LoopBuilder b(op);
  Value result = op->getResult(0);
  if (Interval range = rangeOf(result); range.min == range.max)
    return replace(op, arith::ConstantOp::create(b, b.getIntegerAttr(result.getType(), range.min)));
  if (Value operand = decidedOperand(op))
    return replace(op, operand);
  if (SmallVector<Value> folded;
      foldsSafely(op) && succeeded(b.tryFold(op, folded)) && !folded.empty())
    return replace(op, folded.front());
  TypeSwitch<Operation *>(op)
      .Case([](affine::AffineApplyOp apply) { simplify(apply); })
      .Case<affine::AffineMinOp, affine::AffineMaxOp>([](auto typed) { simplifyExtreme(typed); });
}

void simplifyBlock(Block &block);

/// In program order, so that each operation sees its operands simplified.
void simplifyStatement(Operation *op) {
  if (op->getNumRegions() == 0) {
    if (op->getNumResults() == 1 && !op->hasTrait<OpTrait::ConstantLike>() &&
        isa_and_present<arith::ArithDialect, affine::AffineDialect>(op->getDialect()) &&
        isMemoryEffectFree(op) &&
        (op->getResultTypes().front().isIntOrIndex() || isa<arith::SelectOp>(op)))
      simplifyValue(op);
    return;
  }
  auto loop = dyn_cast<scf::ForOp>(op);
  bool runsOnce = loop && constantTrips(loop) == 1;
  if (runsOnce)
    loop.getInductionVar().replaceAllUsesWith(loop.getLowerBound());
  for (Region &region : op->getRegions())
    llvm::for_each(region, simplifyBlock);
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    if (std::optional<int64_t> condition = getConstantIntValue(branch.getCondition()))
      replaceWithSide(branch, *condition != 0);
  } else if (runsOnce) {
    IRRewriter rewriter(loop);
    (void)loop.promoteIfSingleIteration(rewriter);
  }
}

void simplifyBlock(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block))
    simplifyStatement(&op);
}

struct StmtSimplify : impl::StmtSimplifyPassBase<StmtSimplify> {
  void runOnOperation() override {
    simplifyBlock(*getOperation().getBody());
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
