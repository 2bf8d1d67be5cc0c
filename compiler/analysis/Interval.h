// Interval arithmetic: the rules by which every stage bounds a size or an index.
#pragma once

#include "mlir/IR/AffineExpr.h"

#include <optional>

namespace ferrule {

/// Inclusive bounds.
struct Interval {
  int64_t min, max;

  /// Whether a signed integer of this many bits holds every value.
  [[nodiscard]] bool fitsIn(unsigned bits) const {
    return llvm::isIntN(bits, min) && llvm::isIntN(bits, max);
  }
};

/// `a` and `b` under the binary operation `kind`. Null on overflow, or unless a divisor is
/// positive.
std::optional<int64_t> applyAffine(mlir::AffineExprKind kind, int64_t a, int64_t b);

/// Bounds on `applyAffine` over two intervals. Null if an operand is null, or any result may be.
std::optional<Interval> combineBounds(mlir::AffineExprKind kind, std::optional<Interval> a,
                                      std::optional<Interval> b);

/// The value of `expr` in a domain such as numbers, intervals or polynomials. `constant` takes a
/// number into the domain, and `combine` is its `applyAffine`. `operand` is given a position among
/// the `numDims` dimensions and then the symbols.
template <typename Constant, typename Operand, typename Combine>
auto interpretAffine(mlir::AffineExpr expr, unsigned numDims, const Constant &constant,
                     const Operand &operand, const Combine &combine) -> decltype(operand(0U)) {
  if (auto number = llvm::dyn_cast<mlir::AffineConstantExpr>(expr))
    return constant(number.getValue());
  if (auto dim = llvm::dyn_cast<mlir::AffineDimExpr>(expr))
    return operand(dim.getPosition());
  if (auto symbol = llvm::dyn_cast<mlir::AffineSymbolExpr>(expr))
    return operand(numDims + symbol.getPosition());
  auto binary = llvm::cast<mlir::AffineBinaryOpExpr>(expr);
  return combine(expr.getKind(),
                 interpretAffine(binary.getLHS(), numDims, constant, operand, combine),
                 interpretAffine(binary.getRHS(), numDims, constant, operand, combine));
}

/// Bounds on `expr`, given those on its `numDims` dimensions and then its symbols.
std::optional<Interval> boundsOver(mlir::AffineExpr expr, unsigned numDims,
                                   llvm::function_ref<std::optional<Interval>(unsigned)> ofOperand);

/// An expression that is never below `expr`, or with `greatest` false never above it. `ofSymbol`
/// gives the same for each symbol. The factors of a product of symbols must not be negative.
mlir::AffineExpr extremeOf(mlir::AffineExpr expr, bool greatest,
                           llvm::function_ref<mlir::AffineExpr(unsigned, bool)> ofSymbol);

} // namespace ferrule
