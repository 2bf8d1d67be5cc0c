// Builds the arithmetic of a quantised layer, with every scale combined at compile time.
#pragma once

#include "graph/quantize/ScaledSum.h"
#include "graph/support/QuantizationParameters.h"

namespace ferrule {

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
  mlir::Value product(mlir::ValueRange factors);
  ScaledSum unclamped(const ScaledSum &sum);
  ScaledSum::Term asOneTerm(const ScaledSum &sum);
  ScaledSum add(ScaledSum a, ScaledSum b);
  ScaledSum scale(const ScaledSum &sum, const Coefficient &factor);
  ScaledSum multiply(const ScaledSum &a, const ScaledSum &b);

  BodyBuilder &body;
  mlir::OpBuilder &outer;
  mlir::Location loc;
  unsigned rank;
};

} // namespace ferrule
