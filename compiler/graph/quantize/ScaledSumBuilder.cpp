#include "graph/quantize/ScaledSumBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace ferrule {
namespace {

/// An offset of at most this many output units is dropped, which cannot move a result by more than
/// one. What is left of a bias after it is rounded to the accumulator's steps is usually far less.
constexpr double kNegligibleOffset = 1.0 / 32;

bool isFiniteConstant(const ScaledSum &sum) { return sum.isConstant() && sum.offset.isFinite(); }

std::optional<ScaledSum> clamp(ScaledSum sum, const ScaledSum &limit, bool fromBelow) {
  if (!limit.isConstant() || limit.offset.axis() || std::isnan(limit.offset[0]))
    return std::nullopt;
  for (double *bound : {&sum.low, &sum.high})
    *bound = fromBelow ? std::max(*bound, limit.offset[0]) : std::min(*bound, limit.offset[0]);
  return sum;
}

} // namespace

Value ScaledSumBuilder::constant(const Coefficient &coefficient) {
  return coefficient.read(body, outer, loc, rank);
}

ScaledSum ScaledSumBuilder::dequantize(Value integer, bool isUnsigned, const Coefficient &zeroPoint,
                                       const Coefficient &scale) {
  Type real = body.getF32Type();
  Value x = isUnsigned ? arith::UIToFPOp::create(body, loc, real, integer).getResult()
                       : arith::SIToFPOp::create(body, loc, real, integer).getResult();
  if (!zeroPoint.is(0))
    x = arith::SubFOp::create(body, loc, x, constant(zeroPoint));
  return ScaledSum::of(x, scale);
}

Value ScaledSumBuilder::product(ValueRange factors) {
  Value result = factors.front();
  for (Value factor : factors.drop_front())
    result = arith::MulFOp::create(body, loc, result, factor);
  return result;
}

Value ScaledSumBuilder::compute(const ScaledSum &sum) {
  Value total;
  auto accumulate = [&](Value x) {
    total = total ? arith::AddFOp::create(body, loc, total, x) : x;
  };
  for (const auto &[factors, scale] : sum.terms) {
    Value x = product(factors);
    accumulate(scale.is(1) ? x : arith::MulFOp::create(body, loc, x, constant(scale)));
  }
  if (!total || !sum.offset.is(0))
    accumulate(constant(sum.offset));
  if (sum.low != -HUGE_VAL)
    total = arith::MaximumFOp::create(body, loc, total, constant(sum.low));
  if (sum.high != HUGE_VAL)
    total = arith::MinimumFOp::create(body, loc, total, constant(sum.high));
  return total;
}

ScaledSum ScaledSumBuilder::unclamped(const ScaledSum &sum) {
  return sum.isClamped() ? ScaledSum::of(compute(sum)) : sum;
}

ScaledSum::Term ScaledSumBuilder::asOneTerm(const ScaledSum &sum) {
  if (sum.terms.size() == 1 && sum.offset.is(0) && !sum.isClamped())
    return sum.terms.front();
  return {{compute(sum)}, 1};
}

ScaledSum ScaledSumBuilder::add(ScaledSum a, ScaledSum b) {
  a = unclamped(a);
  b = a.offset.alignsWith(b.offset) ? unclamped(b) : ScaledSum::of(compute(b));
  return a + b;
}

ScaledSum ScaledSumBuilder::scale(const ScaledSum &sum, const Coefficient &factor) {
  bool keepsBounds = !factor.axis() && factor[0] > 0;
  bool absorbs = sum.alignsWith(factor) && (!sum.isClamped() || keepsBounds);
  return (absorbs ? sum : ScaledSum::of(compute(sum))) * factor;
}

ScaledSum ScaledSumBuilder::multiply(const ScaledSum &a, const ScaledSum &b) {
  if (isFiniteConstant(b))
    return scale(a, b.offset);
  if (isFiniteConstant(a))
    return scale(b, a.offset);
  ScaledSum::Term x = asOneTerm(a);
  ScaledSum::Term y = asOneTerm(b);
  x.factors.append(y.factors);
  return scale(ScaledSum::of(product(x.factors), x.scale), y.scale);
}

std::optional<ScaledSum> ScaledSumBuilder::apply(Operation *op, const ScaledSum &a,
                                                 const ScaledSum &b) {
  if (isa<arith::AddFOp>(op))
    return add(a, b);
  if (isa<arith::SubFOp>(op))
    return add(a, scale(b, -1));
  if (isa<arith::NegFOp>(op))
    return scale(a, -1);
  if (isa<arith::MulFOp>(op))
    return multiply(a, b);
  if (isa<arith::DivFOp>(op) && isFiniteConstant(b) && b.offset.inverse().isFinite())
    return scale(a, b.offset.inverse());
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(op)) {
    bool fromBelow = isa<arith::MaximumFOp>(op);
    return b.isConstant() ? clamp(a, b, fromBelow) : clamp(b, a, fromBelow);
  }
  return std::nullopt;
}

Value ScaledSumBuilder::quantize(const ScaledSum &sum, const QuantizationParameters &parameters) {
  nn::Saturation saturation = parameters.saturation();
  ScaledSum real = sum;
  if (!parameters.axis) {
    // Rounding is monotonic, so a clamp before it is a clamp to the rounded bounds after it.
    auto rounded = [&](double bound) {
      return saturation.apply(static_cast<float>(bound) / parameters.scales.front());
    };
    saturation = {saturation.zeroPoint, rounded(sum.low), rounded(sum.high)};
    real = {sum.terms, sum.offset};
  }
  ScaledSum units =
      scale(real, Coefficient::ofScales(parameters.axis, parameters.scales).inverse());
  if (units.offset.largestMagnitude() <= kNegligibleOffset)
    units.offset = 0;
  Value x = compute(units);
  Coefficient zeroPoint = Coefficient::ofZeroPoints(parameters.axis, parameters.zeroPoints);
  if (zeroPoint.axis()) {
    x = arith::AddFOp::create(body, loc, math::RoundEvenOp::create(body, loc, x),
                              constant(zeroPoint));
    saturation.zeroPoint = 0;
  }
  return nn::RoundSaturateOp::create(body, loc, parameters.type, x, saturation);
}

} // namespace ferrule
