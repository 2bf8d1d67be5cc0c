#include "graph/quantize/ScaledSum.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace ferrule {
namespace {

/// An offset of at most this many output units is dropped, which cannot move a result by more than
/// one. What is left of a bias after it is rounded to the accumulator's steps is usually far less.
constexpr double kNegligibleOffset = 1.0 / 32;

bool isFiniteConstant(const ScaledSum &sum) {
  return sum.isConstant() && std::isfinite(sum.offset.largestMagnitude());
}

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
  return {{{x, scale}}, 0};
}

Value ScaledSumBuilder::compute(const ScaledSum &sum) {
  Value total;
  auto accumulate = [&](Value x) {
    total = total ? arith::AddFOp::create(body, loc, total, x) : x;
  };
  for (const auto &[value, factor] : sum.terms)
    accumulate(factor.is(1) ? value : arith::MulFOp::create(body, loc, value, constant(factor)));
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
  return {compute(sum), 1};
}

ScaledSum ScaledSumBuilder::add(ScaledSum a, ScaledSum b) {
  a = unclamped(a);
  b = a.offset.alignsWith(b.offset) ? unclamped(b) : ScaledSum::of(compute(b));
  for (const ScaledSum::Term &term : b.terms) {
    auto *same = llvm::find_if(a.terms, [&](const ScaledSum::Term &other) {
      return other.value == term.value && other.scale.alignsWith(term.scale);
    });
    if (same == a.terms.end())
      a.terms.push_back(term);
    else
      same->scale = same->scale + term.scale;
  }
  a.offset = a.offset + b.offset;
  return a;
}

ScaledSum ScaledSumBuilder::scale(ScaledSum sum, const Coefficient &factor) {
  bool keepsBounds = !factor.axis() && factor[0] > 0;
  bool aligns = sum.offset.alignsWith(factor) && llvm::all_of(sum.terms, [&](const auto &term) {
                  return term.scale.alignsWith(factor);
                });
  if (!aligns || (sum.isClamped() && !keepsBounds))
    sum = ScaledSum::of(compute(sum));
  for (ScaledSum::Term &term : sum.terms)
    term.scale = term.scale * factor;
  sum.offset = sum.offset * factor;
  if (keepsBounds) {
    sum.low *= factor[0];
    sum.high *= factor[0];
  }
  return sum;
}

ScaledSum ScaledSumBuilder::multiply(const ScaledSum &a, const ScaledSum &b) {
  if (isFiniteConstant(b))
    return scale(a, b.offset);
  if (isFiniteConstant(a))
    return scale(b, a.offset);
  ScaledSum::Term x = asOneTerm(a);
  ScaledSum::Term y = asOneTerm(b);
  return scale({{{arith::MulFOp::create(body, loc, x.value, y.value), x.scale}}, 0}, y.scale);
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
  if (isa<arith::DivFOp>(op) && isFiniteConstant(b) &&
      std::isfinite(b.offset.inverse().largestMagnitude()))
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
