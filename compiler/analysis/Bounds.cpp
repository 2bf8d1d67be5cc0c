#include "analysis/Bounds.h"

#include "analysis/Signature.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Nothing is cached, since passes ask while they rewrite. This bounds the cost of `rangeOf`.
constexpr int kDeepestOperand = 6;

using Bounds = std::optional<Interval>;

/// An index that is read from data has bounds only once it is clamped from both sides.
template <typename Op> Interval extremeBounds(Op op) {
  auto pick = [](int64_t a, int64_t b) {
    return std::is_same_v<Op, affine::AffineMinOp> ? std::min(a, b) : std::max(a, b);
  };
  Bounds result;
  for (AffineExpr expr : op.getMap().getResults()) {
    auto symbol = dyn_cast<AffineSymbolExpr>(expr);
    auto inner = symbol ? op.getSymbolOperands()[symbol.getPosition()]
                              .template getDefiningOp<affine::AffineMaxOp>()
                        : affine::AffineMaxOp();
    Interval next = inner ? extremeBounds(inner)
                          : boundsOf(expr, op.getMap().getNumDims(), op.getOperands())
                                .value_or(Interval{INT64_MIN, INT64_MAX});
    result = result ? Interval{pick(result->min, next.min), pick(result->max, next.max)} : next;
  }
  return result.value_or(Interval{INT64_MIN, INT64_MAX});
}

Bounds loopBounds(OpFoldResult lower, OpFoldResult upper, OpFoldResult step) {
  Bounds from = boundsOf(lower);
  Bounds to = boundsOf(upper);
  if (!from || !to)
    return std::nullopt;
  int64_t last = std::max(from->min, to->max - 1);
  std::optional<int64_t> stride = getConstantIntValue(step);
  if (stride && *stride > 0 && from->min == from->max)
    last -= (last - from->min) % *stride;
  return Interval{from->min, last};
}

Bounds argumentBounds(BlockArgument argument) {
  Operation *owner = argument.getOwner()->getParentOp();
  unsigned number = argument.getArgNumber();
  if (auto loop = dyn_cast<scf::ForOp>(owner); loop && number == 0)
    return loopBounds(loop.getLowerBound(), loop.getUpperBound(), loop.getStep());
  if (auto loop = dyn_cast<scf::ParallelOp>(owner))
    return loopBounds(loop.getLowerBound()[number], loop.getUpperBound()[number],
                      loop.getStep()[number]);
  if (auto ranges = dyn_cast<loop::RangesOp>(owner)) {
    Bounds count = boundsOf(ranges.getCount());
    if (!count)
      return std::nullopt;
    // With nothing to share out, the body runs once on an empty range.
    return Interval{count->min > 0 ? number : 0, std::max<int64_t>(count->max, 1) - 1 + number};
  }
  if (auto function = dyn_cast<func::FuncOp>(owner))
    if (auto bounds = mark::kBounds.of(function, number); bounds && bounds.size() == 2)
      return Interval{bounds[0], bounds[1]};
  std::optional<Signature> signature = Signature::around(argument);
  if (!signature || number >= signature->dims.size())
    return std::nullopt;
  return Interval{signature->dims[number].min, signature->dims[number].max};
}

bool isScalarInteger(Type type) {
  return type.isIndex() || (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= 64);
}

/// Upstream assumes that nothing divides by zero or shifts too far, and we define both.
bool upstreamCanInfer(Operation *op, unsigned bits) {
  if (!op || !isa_and_present<arith::ArithDialect>(op->getDialect()) ||
      !isa<InferIntRangeInterface>(op) || !llvm::all_of(op->getOperandTypes(), isScalarInteger))
    return false;
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp, arith::CeilDivSIOp,
          arith::CeilDivUIOp, arith::RemSIOp, arith::RemUIOp>(op))
    return positiveConstant(op->getOperand(1)).has_value();
  if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op))
    return positiveConstant(op->getOperand(1)).value_or(bits) < bits;
  return true;
}

ConstantIntRanges inferRange(Value value, int depth) {
  unsigned bits = ConstantIntRanges::getStorageBitwidth(value.getType());
  if (std::optional<Interval> known = value.getType().isIndex() ? boundsOf(value) : std::nullopt)
    return ConstantIntRanges::fromSigned(APInt(bits, known->min, /*isSigned=*/true),
                                         APInt(bits, known->max, /*isSigned=*/true));
  ConstantIntRanges result = ConstantIntRanges::maxRange(bits);
  if (depth == 0)
    return result;
  // Upstream gives the loop for a carried value too.
  if (scf::ForOp loop = scf::getForInductionVarOwner(value);
      loop && value == loop.getInductionVar() && !loop.getUnsignedCmp()) {
    APInt first = inferRange(loop.getLowerBound(), depth - 1).smin();
    APInt end = inferRange(loop.getUpperBound(), depth - 1).smax();
    return first.slt(end) ? ConstantIntRanges::fromSigned(first, end - 1) : result;
  }
  Operation *op = value.getDefiningOp();
  if (!upstreamCanInfer(op, bits))
    return result;
  auto operands = llvm::map_to_vector<2>(op->getOperands(), [&](Value operand) {
    return IntegerValueRange(inferRange(operand, depth - 1));
  });
  cast<InferIntRangeInterface>(op).inferResultRangesFromOptional(
      operands, [&](Value inferred, const IntegerValueRange &range) {
        if (inferred == value && !range.isUninitialized())
          result = range.getValue();
      });
  return result;
}

} // namespace

Bounds boundsOf(AffineExpr expr, unsigned numDims, ValueRange operands) {
  return boundsOver(expr, numDims, [&](unsigned position) { return boundsOf(operands[position]); });
}

Bounds boundsOf(OpFoldResult index) {
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return Interval{*constant, *constant};
  auto value = cast<Value>(index);
  if (auto argument = dyn_cast<BlockArgument>(value))
    return argumentBounds(argument);
  auto binary = [](AffineExprKind kind, auto op) {
    return combineBounds(kind, boundsOf(op.getLhs()), boundsOf(op.getRhs()));
  };
  return TypeSwitch<Operation *, Bounds>(value.getDefiningOp())
      .Case([](affine::AffineApplyOp op) {
        return boundsOf(op.getMap().getResult(0), op.getMap().getNumDims(), op.getOperands());
      })
      .Case<affine::AffineMinOp, affine::AffineMaxOp>([](auto op) {
        Interval bounds = extremeBounds(op);
        return bounds.min == INT64_MIN || bounds.max == INT64_MAX ? Bounds() : Bounds(bounds);
      })
      .Case([](arith::IndexCastOp op) {
        // These two carry a loop's bounds to its narrowed counter, and the counter back.
        bool isCounter = static_cast<bool>(scf::getForInductionVarOwner(op.getIn()));
        Bounds bounds =
            isCounter || op.getIn().getType().isIndex() ? boundsOf(op.getIn()) : Bounds();
        unsigned bits = op.getType().isInteger() ? op.getType().getIntOrFloatBitWidth() : 64;
        return bounds && bounds->fitsIn(bits) ? bounds : Bounds();
      })
      .Case([&](arith::AddIOp op) { return binary(AffineExprKind::Add, op); })
      .Case([&](arith::MulIOp op) { return binary(AffineExprKind::Mul, op); })
      .Case([&](arith::FloorDivSIOp op) { return binary(AffineExprKind::FloorDiv, op); })
      .Default(Bounds());
}

AffineExpr extremeOverDims(Value index, bool greatest) {
  MLIRContext *context = index.getContext();
  auto argument = dyn_cast<BlockArgument>(index);
  if (argument && isa<func::FuncOp>(argument.getOwner()->getParentOp()))
    return getAffineSymbolExpr(argument.getArgNumber(), context);
  if (scf::ForOp loop = scf::getForInductionVarOwner(index);
      loop && index == loop.getInductionVar())
    return greatest ? extremeOverDims(loop.getUpperBound(), true) - 1
                    : extremeOverDims(loop.getLowerBound(), false);
  Operation *op = index.getDefiningOp();
  Interval known = boundsOf(index).value_or(Interval{});
  AffineExpr fallback = getAffineConstantExpr(greatest ? known.max : known.min, context);
  if (!isa_and_present<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(op))
    return fallback;

  AffineMap map = cast<AffineMapAttr>(*op->getInherentAttr("map")).getValue();
  auto extreme = [&](AffineExpr expr) {
    SmallVector<AffineExpr> symbols(map.getNumInputs());
    bindSymbolsList(context, MutableArrayRef(symbols));
    expr = expr.replaceDimsAndSymbols(symbols, ArrayRef(symbols).drop_front(map.getNumDims()));
    return extremeOf(expr, greatest, [&](unsigned position, bool side) {
      return extremeOverDims(op->getOperand(position), side);
    });
  };
  if (map.getNumResults() == 1)
    return extreme(map.getResult(0));
  if (!greatest)
    return fallback;
  // A minimum is at most its tightest operand, and a maximum at most the sum of its operands.
  AffineExpr sum = getAffineConstantExpr(0, context);
  for (AffineExpr expr : map.getResults()) {
    Bounds bounds = boundsOf(expr, map.getNumDims(), op->getOperands());
    if (isa<affine::AffineMinOp>(op) && bounds && bounds->max == known.max)
      return extreme(expr);
    if (isa<affine::AffineMaxOp>(op) && bounds)
      sum = sum + extreme(expr) - std::min<int64_t>(bounds->min, 0);
  }
  return isa<affine::AffineMaxOp>(op) ? sum : fallback;
}

void setArgumentBounds(BlockArgument argument, Interval bounds) {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  mark::kBounds.set(function, argument.getArgNumber(),
                    DenseI64ArrayAttr::get(argument.getContext(), {bounds.min, bounds.max}));
}

Interval rangeOf(Value value) {
  if (!isScalarInteger(value.getType()))
    return {INT64_MIN, INT64_MAX};
  ConstantIntRanges range = inferRange(value, kDeepestOperand);
  return {range.smin().getSExtValue(), range.smax().getSExtValue()};
}

std::optional<int64_t> positiveConstant(Value value) {
  APInt constant;
  if (!matchPattern(value, m_ConstantInt(&constant)) || !constant.isStrictlyPositive())
    return std::nullopt;
  return constant.trySExtValue();
}

} // namespace ferrule
