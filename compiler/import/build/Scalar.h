// Arithmetic on one element, so that an operator's body reads like its formula:
// `1 / (1 + exp(-x))` builds three `arith` operations and a `math.exp`.
#pragma once

#include "import/build/DType.h"
#include "import/build/Dim.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <variant>

namespace ferrule::importer {

class Builder;

/// A value in the IR, or a literal, which takes the type of the value that it is combined with.
/// Two values must have the same type. A bool is an i1 or an i8, converted only where needed.
class Scalar {
public:
  Scalar(Builder &builder, mlir::Value value, DType type)
      : owner(&builder), ir(value), dtype(type) {}
  Scalar(std::floating_point auto number) : literal(static_cast<double>(number)) {}
  Scalar(std::integral auto number) : literal(Dim(static_cast<int64_t>(number))) {}
  Scalar(const Dim &size) : literal(size) {}

  [[nodiscard]] DType type() const { return dtype; }
  [[nodiscard]] bool isLiteral() const { return !ir; }
  /// Not for a literal.
  [[nodiscard]] Builder &builder() const { return *owner; }
  /// As stored in a tensor.
  [[nodiscard]] mlir::Value stored() const;
  /// A bool as an i1.
  [[nodiscard]] mlir::Value condition() const;

  /// As a cast in C, except that a float wraps into a narrow integer.
  [[nodiscard]] Scalar to(DType type) const;
  /// A literal becomes a value of `type`; a value must have it already.
  [[nodiscard]] Scalar as(Builder &builder, DType type) const;

private:
  Builder *owner = nullptr;
  mlir::Value ir;
  DType dtype = DType::Index;
  std::variant<double, Dim> literal;
};

using Scalars = llvm::ArrayRef<Scalar>;

Scalar operator-(const Scalar &x);
Scalar operator+(const Scalar &a, const Scalar &b);
Scalar operator-(const Scalar &a, const Scalar &b);
Scalar operator*(const Scalar &a, const Scalar &b);
/// Integer division truncates. Where C would trap, the divisor is taken to be 1.
Scalar operator/(const Scalar &a, const Scalar &b);
/// Has the sign of `a`.
Scalar operator%(const Scalar &a, const Scalar &b);

Scalar operator<(const Scalar &a, const Scalar &b);
Scalar operator<=(const Scalar &a, const Scalar &b);
inline Scalar operator>(const Scalar &a, const Scalar &b) { return b < a; }
inline Scalar operator>=(const Scalar &a, const Scalar &b) { return b <= a; }
Scalar equal(const Scalar &a, const Scalar &b);
/// True if either is NaN.
Scalar differ(const Scalar &a, const Scalar &b);

/// Bitwise on integers, logical on bools.
Scalar operator&(const Scalar &a, const Scalar &b);
Scalar operator|(const Scalar &a, const Scalar &b);
Scalar operator^(const Scalar &a, const Scalar &b);
Scalar operator~(const Scalar &x);
/// `b` must be less than the type's width.
Scalar operator<<(const Scalar &a, const Scalar &b);
Scalar operator>>(const Scalar &a, const Scalar &b);

Scalar select(const Scalar &condition, const Scalar &a, const Scalar &b);
/// NaN if either is.
Scalar minimum(const Scalar &a, const Scalar &b);
Scalar maximum(const Scalar &a, const Scalar &b);
Scalar clamp(const Scalar &x, const Scalar &low, const Scalar &high);
Scalar abs(const Scalar &x);
Scalar pow(const Scalar &base, const Scalar &exponent);
Scalar bitcast(const Scalar &x, DType type);

/// The least and the greatest value of a type; infinite for a float.
Scalar lowest(Builder &builder, DType type);
Scalar highest(Builder &builder, DType type);

/// Applies the `math` operation called `name` to a float.
Scalar applyMath(llvm::StringRef name, const Scalar &x);
template <typename Op> Scalar apply(const Scalar &x) {
  return applyMath(Op::getOperationName(), x);
}
inline Scalar exp(const Scalar &x) { return apply<mlir::math::ExpOp>(x); }
inline Scalar log(const Scalar &x) { return apply<mlir::math::LogOp>(x); }
inline Scalar sqrt(const Scalar &x) { return apply<mlir::math::SqrtOp>(x); }
inline Scalar tanh(const Scalar &x) { return apply<mlir::math::TanhOp>(x); }
inline Scalar floor(const Scalar &x) { return apply<mlir::math::FloorOp>(x); }
inline Scalar ceil(const Scalar &x) { return apply<mlir::math::CeilOp>(x); }
inline Scalar roundEven(const Scalar &x) { return apply<mlir::math::RoundEvenOp>(x); }
inline Scalar sigmoid(const Scalar &x) { return 1 / (1 + exp(-x)); }

} // namespace ferrule::importer
