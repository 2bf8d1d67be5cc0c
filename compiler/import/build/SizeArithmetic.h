// The meaning of scalar operations on numbers that are functions of the dimensions.
#pragma once

#include "import/build/Dim.h"

#include "mlir/IR/Operation.h"

namespace ferrule::importer {

/// An integer, a truth value as 0 or 1, or a float. Exporters compute sizes in floats too, as in
/// `floor(float(h) * 0.5)`, and those are followed as fractions.
struct SizeValue {
  Dim numerator;
  int64_t denominator = 1;
  /// The float is the fraction rounded, which keeps it between the same two integers.
  bool isRounded = false;
  /// The float is the fraction times this, which is no short fraction itself.
  std::optional<double> factor;
  /// All this is true only while each of these sizes is no further from 0 than its limit.
  llvm::SmallVector<std::pair<Dim, int64_t>, 0> limits;

  static SizeValue ofReal(double number);
  [[nodiscard]] bool isExact() const { return !isRounded && !factor; }
  /// Makes `limits` conditions of the model. False if that cannot be done.
  [[nodiscard]] bool imposeExactness() const;
};

/// The result of `op`, or null if it is no such function.
std::optional<SizeValue> applyToSizes(mlir::Operation *op, llvm::ArrayRef<SizeValue> operands);

/// 1 where `a <= b`, and 0 elsewhere.
Dim isAtMost(const Dim &a, const Dim &b);

/// `size * scale` in f32, rounded down, as ONNX's shape inference has it: 10 * 0.7f is 7.
std::optional<Dim> scaledSize(const Dim &size, float scale);

} // namespace ferrule::importer
