// A real value in the body of a quantised layer, as a weighted sum.
#pragma once

#include "graph/support/Coefficient.h"

#include <cmath>

namespace ferrule {

/// `clamp(sum(product(term.factors) * term.scale) + offset, low, high)`. `ScaledSumBuilder` turns
/// one into operations, and `ofIntegers` reads one back from operations.
struct ScaledSum {
  struct Term {
    llvm::SmallVector<mlir::Value, 2> factors;
    Coefficient scale;
  };
  llvm::SmallVector<Term, 2> terms;
  Coefficient offset;
  double low = -HUGE_VAL, high = HUGE_VAL;

  static ScaledSum of(mlir::Value value, const Coefficient &scale = 1) {
    return {{Term{{value}, scale}}, 0};
  }
  /// `real` as an unclamped sum whose terms have one or two factors, each the conversion of an
  /// integer. Null unless there is one with finite coefficients that vary along one axis at most.
  static std::optional<ScaledSum> ofIntegers(mlir::Value real);

  [[nodiscard]] bool isClamped() const { return low != -HUGE_VAL || high != HUGE_VAL; }
  [[nodiscard]] bool isConstant() const { return terms.empty() && !isClamped(); }
  /// The first dimension of the layer's result along which a coefficient varies.
  [[nodiscard]] std::optional<int64_t> axis() const;
  /// Whether every coefficient aligns with `factor`.
  [[nodiscard]] bool alignsWith(const Coefficient &factor) const;

  /// Joins `term` to one with the same factors, or appends it.
  void add(const Term &term);
  /// Neither is clamped, and their offsets align.
  ScaledSum operator+(const ScaledSum &other) const;
  /// The sum aligns with `factor`, which for a clamped sum is one positive number.
  ScaledSum operator*(const Coefficient &factor) const;
};

} // namespace ferrule
