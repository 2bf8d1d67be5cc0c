// Real arithmetic on dequantised values, with every scale combined at compile time.
#pragma once

#include "graph/support/Coefficient.h"
#include "graph/support/QuantizationParameters.h"

#include <cmath>

namespace ferrule {

/// `clamp(sum(term.value * term.scale) + offset, low, high)`, not yet computed.
struct ScaledSum {
  struct Term {
    mlir::Value value;
    Coefficient scale;
  };
  llvm::SmallVector<Term, 2> terms;
  Coefficient offset;
  double low = -HUGE_VAL, high = HUGE_VAL;

  static ScaledSum of(mlir::Value value) { return {{{value, 1}}, 0}; }
  [[nodiscard]] bool isClamped() const { return low != -HUGE_VAL || high != HUGE_VAL; }
  [[nodiscard]] bool isConstant() const { return terms.empty() && !isClamped(); }
};

/// Applies operations to sums, and emits f32 arithmetic only when a sum cannot absorb one.
///
/// A zero point is subtracted before anything else and never folded into the offset. That is exact,
/// so the result does not depend on the sign that a target gives its activations.
class ScaledSumBuilder {
public:
  /// `outer` receives per-channel constants, and `body` runs over `rank` dimensions.
  ScaledSumBuilder(BodyBuilder &body, mlir::OpBuilder &outer, mlir::Location loc, unsigned rank)
      : body(body), outer(outer), loc(loc), rank(rank) {}

  ScaledSum dequantize(mlir::Value integer, bool isUnsigned, const Coefficient &zeroPoint,
                       const Coefficient &scale);
  /// The f32 operation `op` on `a` and `b`. Null if it is not one that sums can express.
  std::optional<ScaledSum> apply(mlir::Operation *op, const ScaledSum &a, const ScaledSum &b);
  mlir::Value quantize(const ScaledSum &sum, const QuantizationParameters &parameters);
  mlir::Value compute(const ScaledSum &sum);

private:
  mlir::Value constant(const Coefficient &coefficient);
  ScaledSum unclamped(const ScaledSum &sum);
  ScaledSum::Term asOneTerm(const ScaledSum &sum);
  ScaledSum add(ScaledSum a, ScaledSum b);
  ScaledSum scale(ScaledSum sum, const Coefficient &factor);
  ScaledSum multiply(const ScaledSum &a, const ScaledSum &b);

  BodyBuilder &body;
  mlir::OpBuilder &outer;
  mlir::Location loc;
  unsigned rank;
};

} // namespace ferrule
