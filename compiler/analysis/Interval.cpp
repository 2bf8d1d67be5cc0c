#include "analysis/Interval.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace ferrule {

std::optional<int64_t> applyAffine(AffineExprKind kind, int64_t a, int64_t b) {
  if (kind == AffineExprKind::Add)
    return llvm::checkedAdd(a, b);
  if (kind == AffineExprKind::Mul)
    return llvm::checkedMul(a, b);
  if (b <= 0)
    return std::nullopt;
  if (kind == AffineExprKind::Mod)
    return llvm::mod(a, b);
  return kind == AffineExprKind::FloorDiv ? llvm::divideFloorSigned(a, b)
                                          : llvm::divideCeilSigned(a, b);
}

std::optional<Interval> combineBounds(AffineExprKind kind, std::optional<Interval> a,
                                      std::optional<Interval> b) {
  if (!a || !b)
    return std::nullopt;
  if (kind == AffineExprKind::Mod && b->min > 0)
    return a->min >= 0 && a->max < b->min ? *a : Interval{0, b->max - 1};
  // Each of the other operations is monotonic in both operands, so its extremes lie at corners.
  Interval result{INT64_MAX, INT64_MIN};
  for (int64_t x : {a->min, a->max}) {
    for (int64_t y : {b->min, b->max}) {
      std::optional<int64_t> corner = applyAffine(kind, x, y);
      if (!corner)
        return std::nullopt;
      result = {std::min(result.min, *corner), std::max(result.max, *corner)};
    }
  }
  return result;
}

std::optional<Interval> boundsOver(AffineExpr expr, unsigned numDims,
                                   function_ref<std::optional<Interval>(unsigned)> ofOperand) {
  auto exactly = [](int64_t value) { return Interval{value, value}; };
  return interpretAffine(expr, numDims, exactly, ofOperand, combineBounds);
}

AffineExpr extremeOf(AffineExpr expr, bool greatest,
                     function_ref<AffineExpr(unsigned, bool)> ofSymbol) {
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return ofSymbol(symbol.getPosition(), greatest);
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr;
  auto left = [&](bool side) { return extremeOf(binary.getLHS(), side, ofSymbol); };
  auto right = [&](bool side) { return extremeOf(binary.getRHS(), side, ofSymbol); };
  if (expr.getKind() == AffineExprKind::Mod) {
    bool isExact = left(true) == left(false) && right(true) == right(false);
    if (isExact)
      return left(true) % right(true);
    return greatest ? right(true) - 1 : getAffineConstantExpr(0, expr.getContext());
  }
  auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
  bool negates = expr.getKind() == AffineExprKind::Mul && factor && factor.getValue() < 0;
  bool divides = expr.getKind() != AffineExprKind::Add && expr.getKind() != AffineExprKind::Mul;
  return getAffineBinaryOpExpr(expr.getKind(), left(greatest != negates),
                               right(greatest != divides));
}

} // namespace ferrule
