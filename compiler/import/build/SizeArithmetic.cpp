#include "import/build/SizeArithmetic.h"

#include "import/build/Limits.h"
#include "import/build/SizeConditions.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numeric>

using namespace mlir;

namespace ferrule::importer {
namespace {

/// A float that is applied to a symbolic size must act as a fraction with at most this denominator.
constexpr int64_t kLargestDenominator = 1024;
/// Keeps the products of two numerators or denominators in 64 bits.
constexpr int64_t kLargestFractionPart = int64_t{1} << 30;

/// Rounds towards zero.
std::optional<Dim> quotient(const Dim &a, const Dim &b) {
  int64_t by = b.constant().value_or(0);
  if (by > 0 && a.bounds().min >= 0)
    return a.floorDiv(by);
  if (std::optional<Dim> exact = a.divideExactly(b); exact || by <= 0 || a.lastDataSize())
    return exact;
  return larger(a, 0).floorDiv(by) - larger(0 - a, 0).floorDiv(by);
}

/// Null where the answer depends on the data.
std::optional<Dim> decide(arith::CmpIPredicate predicate, const Dim &a, const Dim &b) {
  auto atMost = [](const Dim &x, const Dim &y) -> std::optional<Dim> {
    if (!(x - y).lastDataSize())
      return isAtMost(x, y);
    bool always = alwaysAtMost(x, y);
    return always || alwaysAtMost(y + 1, x) ? std::optional<Dim>(always) : std::nullopt;
  };
  if (predicate == arith::CmpIPredicate::slt || predicate == arith::CmpIPredicate::sle)
    return atMost(predicate == arith::CmpIPredicate::slt ? a + 1 : a, b);
  if (predicate == arith::CmpIPredicate::sgt || predicate == arith::CmpIPredicate::sge)
    return atMost(predicate == arith::CmpIPredicate::sgt ? b + 1 : b, a);
  if (predicate != arith::CmpIPredicate::eq && predicate != arith::CmpIPredicate::ne)
    return std::nullopt;
  std::optional<Dim> differs;
  if (alwaysAtMost(a + 1, b) || alwaysAtMost(b + 1, a))
    differs = 1;
  else if (a == b)
    differs = 0;
  else if (!(a - b).lastDataSize())
    differs = smaller(larger(a - b, b - a), 1);
  return differs && predicate == arith::CmpIPredicate::eq ? 1 - *differs : differs;
}

Dim combineSizes(AffineExprKind kind, const Dim &a, const Dim &b) {
  switch (kind) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::FloorDiv:
    return a.floorDiv(*b.constant());
  case AffineExprKind::CeilDiv:
    return a.ceilDiv(*b.constant());
  default:
    return a - a.floorDiv(*b.constant()) * b;
  }
}

Dim substitute(AffineMap map, ArrayRef<Dim> operands) {
  return interpretAffine(
      map.getResult(0), map.getNumDims(), std::identity(),
      [&](unsigned position) { return operands[position]; }, combineSizes);
}

std::optional<Dim> applyToIntegers(Operation *op, ArrayRef<Dim> x) {
  // The data decides this, so it is left to run time.
  if (isa<arith::MinSIOp, arith::MaxSIOp>(op) && (x[0].lastDataSize() || x[1].lastDataSize()) &&
      !alwaysAtMost(x[0], x[1]) && !alwaysAtMost(x[1], x[0]))
    return std::nullopt;
  auto ifLogical = [&](auto formula) {
    return op->getResult(0).getType().isInteger(1) ? std::optional<Dim>(formula()) : std::nullopt;
  };
  return TypeSwitch<Operation *, std::optional<Dim>>(op)
      .Case([&](affine::AffineApplyOp apply) { return substitute(apply.getMap(), x); })
      .Case<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>([&](auto) { return x[0]; })
      .Case([&](arith::ExtUIOp) {
        return x[0].bounds().min >= 0 ? std::optional(x[0]) : std::nullopt;
      })
      .Case([&](arith::AddIOp) { return x[0] + x[1]; })
      .Case([&](arith::SubIOp) { return x[0] - x[1]; })
      .Case([&](arith::MulIOp) { return x[0] * x[1]; })
      .Case([&](arith::DivSIOp) { return quotient(x[0], x[1]); })
      .Case([&](arith::RemSIOp) {
        std::optional<Dim> whole = quotient(x[0], x[1]);
        return whole ? std::optional(x[0] - *whole * x[1]) : std::nullopt;
      })
      .Case([&](arith::MinSIOp) { return smaller(x[0], x[1]); })
      .Case([&](arith::MaxSIOp) { return larger(x[0], x[1]); })
      .Case([&](arith::CmpIOp compare) { return decide(compare.getPredicate(), x[0], x[1]); })
      .Case([&](arith::AndIOp) { return ifLogical([&] { return smaller(x[0], x[1]); }); })
      .Case([&](arith::OrIOp) { return ifLogical([&] { return larger(x[0], x[1]); }); })
      .Case([&](arith::XOrIOp) { return ifLogical([&] { return x[0] + x[1] - x[0] * x[1] * 2; }); })
      .Case([&](arith::SelectOp) -> std::optional<Dim> {
        if (x[0].constant())
          return x[0].constant() != 0 ? x[1] : x[2];
        // Such as a choice of INT64_MAX for the end of a slice, whose products would overflow.
        if (!x[1].bounds().fitsIn(48) || !x[2].bounds().fitsIn(48) || x[1].lastDataSize() ||
            x[2].lastDataSize())
          return std::nullopt;
        // Never outside its choices, which the bounds of the product alone do not show.
        return smaller(larger(x[2] + x[0] * (x[1] - x[2]), smaller(x[1], x[2])),
                       larger(x[1], x[2]));
      })
      .Default(std::optional<Dim>());
}

/// A size does not wrap, as the integer would. Models that count in 32 bits never mean it to.
bool fitsType(const Dim &size, Type type) {
  unsigned bits = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  return bits == 1 || size.bounds().fitsIn(bits) ||
         (bits == 32 && mustBeAtMost(size, INT32_MAX) && mustBeAtMost(INT32_MIN, size));
}

std::optional<Dim> roundedDown(const SizeValue &x) {
  if (!x.factor)
    return x.numerator.floorDiv(x.denominator);
  return x.numerator.bounds().min >= 0 ? scaledSize(x.numerator, static_cast<float>(*x.factor))
                                       : std::nullopt;
}

std::optional<SizeValue> sumOf(const SizeValue &a, const SizeValue &b, int64_t sign) {
  // Adding an integer to a rounded quotient leaves it as far from the nearest integer.
  if (a.factor || b.factor || (a.isRounded && b.denominator != 1) ||
      (b.isRounded && a.denominator != 1))
    return std::nullopt;
  int64_t common = std::lcm(a.denominator, b.denominator);
  return SizeValue{a.numerator * (common / a.denominator) +
                       b.numerator * (sign * common / b.denominator),
                   common, a.isRounded || b.isRounded};
}

std::optional<SizeValue> productOf(const SizeValue &a, const SizeValue &b, Type type) {
  if (a.isExact() && b.isExact())
    return SizeValue{a.numerator * b.numerator, a.denominator * b.denominator};
  for (auto [size, scale] : {std::pair(&a, &b), {&b, &a}})
    if (type.isF32() && size->isExact() && size->denominator == 1 && scale->factor > 0 &&
        scale->numerator.constant() == 1)
      return SizeValue{size->numerator, 1, false, scale->factor};
  return std::nullopt;
}

std::optional<SizeValue> ratioOf(const SizeValue &a, const SizeValue &b) {
  int64_t by = b.numerator.content();
  if (!a.isExact() || !b.isExact() || b.numerator.bounds().min <= 0 || by > kLargestFractionPart)
    return std::nullopt;
  std::optional<Dim> top = (a.numerator * b.denominator).divideExactly(b.numerator.floorDiv(by));
  if (!top)
    return std::nullopt;
  int64_t common = std::gcd(top->content(), a.denominator * by);
  int64_t bottom = a.denominator * by / common;
  return SizeValue{top->floorDiv(common), bottom, !llvm::isPowerOf2_64(bottom)};
}

std::optional<SizeValue> applyToReals(Operation *op, ArrayRef<SizeValue> x) {
  using Result = std::optional<SizeValue>;
  auto whole = [](const std::optional<Dim> &size) { return size ? Result({*size}) : Result(); };
  auto extreme = [&](auto pick) {
    if (!x[0].isExact() || !x[1].isExact() || x[0].numerator.lastDataSize() ||
        x[1].numerator.lastDataSize())
      return Result();
    return Result({pick(x[0].numerator * x[1].denominator, x[1].numerator * x[0].denominator),
                   x[0].denominator * x[1].denominator});
  };
  return TypeSwitch<Operation *, Result>(op)
      .Case<arith::SIToFPOp, arith::ExtFOp, arith::TruncFOp>([&](auto) { return x[0]; })
      .Case([&](arith::AddFOp) { return sumOf(x[0], x[1], 1); })
      .Case([&](arith::SubFOp) { return sumOf(x[0], x[1], -1); })
      .Case([&](arith::NegFOp) { return sumOf({}, x[0], -1); })
      .Case([&](arith::MulFOp product) { return productOf(x[0], x[1], product.getType()); })
      .Case([&](arith::DivFOp) { return ratioOf(x[0], x[1]); })
      .Case([&](arith::MinimumFOp) { return extreme(smaller); })
      .Case([&](arith::MaximumFOp) { return extreme(larger); })
      .Case([&](math::FloorOp) { return whole(roundedDown(x[0])); })
      .Case([&](math::CeilOp) {
        return x[0].factor ? Result() : whole(x[0].numerator.ceilDiv(x[0].denominator));
      })
      .Case([&](arith::FPToSIOp) {
        return whole(x[0].factor ? roundedDown(x[0]) : quotient(x[0].numerator, x[0].denominator));
      })
      .Default(Result());
}

} // namespace

SizeValue SizeValue::ofReal(double number) {
  double parts = number * kLargestDenominator;
  if (parts != std::floor(parts) || std::abs(number) > kLargestFractionPart)
    return {1, 1, false, number};
  int64_t common = std::gcd(static_cast<int64_t>(parts), kLargestDenominator);
  return {static_cast<int64_t>(parts) / common, kLargestDenominator / common};
}

bool SizeValue::imposeExactness() const {
  return llvm::all_of(limits, [](const auto &limit) {
    return mustBeAtMost(limit.first, limit.second) && mustBeAtMost(-limit.second, limit.first);
  });
}

std::optional<SizeValue> applyToSizes(Operation *op, ArrayRef<SizeValue> operands) {
  Type type = op->getResult(0).getType();
  if (!isa<FloatType>(type) && llvm::none_of(op->getOperandTypes(), llvm::IsaPred<FloatType>)) {
    std::optional<Dim> size = applyToIntegers(
        op, llvm::map_to_vector(operands, [](const SizeValue &x) { return x.numerator; }));
    return size && fitsType(*size, type) ? std::optional<SizeValue>({*size}) : std::nullopt;
  }
  // Sizes go through a few operations. A long chain is arithmetic on data, which may overflow.
  constexpr size_t kMostLimits = 16;
  for (const SizeValue &x : operands)
    if (x.limits.size() > kMostLimits || !x.numerator.bounds().fitsIn(33) ||
        x.denominator >= kLargestFractionPart)
      return std::nullopt;
  std::optional<SizeValue> result = applyToReals(op, operands);
  if (!result)
    return std::nullopt;
  result->limits.clear();
  for (const SizeValue &x : operands)
    result->limits.append(x.limits);
  auto real = dyn_cast<FloatType>(type);
  if (!real)
    return result->imposeExactness() && fitsType(result->numerator, type) ? result : std::nullopt;
  // A power of two goes into the exponent. A rounded value needs room for its error.
  int64_t limit = int64_t{1} << real.getFPMantissaWidth();
  int64_t twos = std::max<int64_t>(result->numerator.content() & -result->numerator.content(), 1);
  if (result->isRounded)
    result->limits.emplace_back(result->numerator, limit / kMostLimits);
  else
    result->limits.emplace_back(result->numerator.floorDiv(twos), limit);
  return result;
}

Dim isAtMost(const Dim &a, const Dim &b) { return smaller(larger(b - a + 1, 0), 1); }

std::optional<Dim> scaledSize(const Dim &size, float scale) {
  auto scaled = [&](int64_t n) { return static_cast<int64_t>(scale * static_cast<float>(n)); };
  if (!(scale > 0 && scale <= kMaxWindowValue))
    return std::nullopt;
  if (SizeValue exact = SizeValue::ofReal(scale); exact.isExact())
    return (size * exact.numerator).floorDiv(exact.denominator);
  if (std::optional<int64_t> fixed = size.constant())
    return scaled(*fixed);
  // Only trying every size shows that a fraction rounds as the float does.
  if (!mustBeAtMost(size, kMaxWindowValue))
    return std::nullopt;
  Interval range = size.bounds();
  auto sizes = llvm::seq_inclusive(std::clamp<int64_t>(range.min, 0, kMaxWindowValue),
                                   std::clamp<int64_t>(range.max, 0, kMaxWindowValue));
  for (int64_t by = 1; by <= kLargestDenominator; ++by) {
    int64_t times = std::llround(static_cast<double>(scale) * static_cast<double>(by));
    if (llvm::all_of(sizes, [&](int64_t n) { return n * times / by == scaled(n); }))
      return (size * times).floorDiv(by);
  }
  return std::nullopt;
}

} // namespace ferrule::importer
