// A constant that is the same for all elements of a tensor, or varies along one dimension.
#pragma once

#include "graph/support/Elementwise.h"

#include <cmath>

namespace ferrule {

class Coefficient {
public:
  Coefficient(double value = 0) : values{value} {}
  /// `axis` may be null if the values are all equal.
  Coefficient(std::optional<int64_t> axis, llvm::ArrayRef<double> values);

  /// The elements that `map` picks from a constant or a dequantized one, unless they vary along
  /// several dimensions.
  static std::optional<Coefficient> ofTensor(mlir::Value tensor, mlir::AffineMap map);
  static Coefficient ofScales(std::optional<int64_t> axis, llvm::ArrayRef<float> scales);
  static Coefficient ofZeroPoints(std::optional<int64_t> axis, llvm::ArrayRef<int64_t> zeroPoints);

  /// Null if all elements have the same value.
  [[nodiscard]] std::optional<int64_t> axis() const { return dimension; }
  [[nodiscard]] double operator[](int64_t index) const { return values[dimension ? index : 0]; }
  [[nodiscard]] bool is(double value) const { return !dimension && values[0] == value; }
  /// NaN if any value is.
  [[nodiscard]] double largestMagnitude() const;
  [[nodiscard]] bool isFinite() const { return std::isfinite(largestMagnitude()); }

  /// The same coefficient over the points that `map` takes to this one's tensor.
  [[nodiscard]] Coefficient seenThrough(mlir::AffineMap map) const;

  /// Whether the operators below accept this and `other`, which is when they share a dimension.
  [[nodiscard]] bool alignsWith(const Coefficient &other) const;
  Coefficient operator+(const Coefficient &other) const;
  Coefficient operator*(const Coefficient &other) const;
  [[nodiscard]] Coefficient inverse() const;

  /// The coefficient as an f32 scalar in `body`, which runs over `rank` dimensions.
  mlir::Value read(BodyBuilder &body, mlir::OpBuilder &outer, mlir::Location loc,
                   unsigned rank) const;

private:
  [[nodiscard]] Coefficient combine(const Coefficient &other,
                                    llvm::function_ref<double(double, double)> function) const;

  std::optional<int64_t> dimension;
  llvm::SmallVector<double, 1> values;
};

} // namespace ferrule
