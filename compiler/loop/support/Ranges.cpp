#include "loop/support/Ranges.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Nothing is cached, since passes ask while they rewrite. This bounds the cost of a question.
constexpr int kDeepestOperand = 6;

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

ConstantIntRanges infer(Value value, int depth) {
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
    APInt first = infer(loop.getLowerBound(), depth - 1).smin();
    APInt end = infer(loop.getUpperBound(), depth - 1).smax();
    return first.slt(end) ? ConstantIntRanges::fromSigned(first, end - 1) : result;
  }
  Operation *op = value.getDefiningOp();
  if (!upstreamCanInfer(op, bits))
    return result;
  auto operands = llvm::map_to_vector<2>(op->getOperands(), [&](Value operand) {
    return IntegerValueRange(infer(operand, depth - 1));
  });
  cast<InferIntRangeInterface>(op).inferResultRangesFromOptional(
      operands, [&](Value inferred, const IntegerValueRange &range) {
        if (inferred == value && !range.isUninitialized())
          result = range.getValue();
      });
  return result;
}

} // namespace

Interval rangeOf(Value value) {
  if (!isScalarInteger(value.getType()))
    return {INT64_MIN, INT64_MAX};
  ConstantIntRanges range = infer(value, kDeepestOperand);
  return {range.smin().getSExtValue(), range.smax().getSExtValue()};
}

std::optional<int64_t> positiveConstant(Value value) {
  APInt constant;
  if (!matchPattern(value, m_ConstantInt(&constant)) || !constant.isStrictlyPositive())
    return std::nullopt;
  return constant.trySExtValue();
}

} // namespace ferrule
