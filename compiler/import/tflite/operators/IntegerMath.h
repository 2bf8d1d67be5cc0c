// The integer arithmetic that TensorFlow Lite Micro's kernels share. Scalars here are i32.
//
// Those kernels work out their multipliers in float in some places and in double in others. A last
// bit of a multiplier can change a result, so each operator here does as its kernel does.
#pragma once

#include "import/tflite/operators/Operators.h"
#include "ir/FixedPoint.h"
#include "ir/NN.h"

namespace ferrule::importer::tflite {

constexpr nn::Saturation kAnyInt32{0, INT32_MIN, INT32_MAX}, kAnyInt16{0, INT16_MIN, INT16_MAX};

/// The zero point of `tensor`, and what its type and the activation leave of its range.
nn::Saturation rangeOf(const ModelTensor &tensor,
                       file::Activation activation = file::Activation::NONE);
/// The activation that an operator on floats, or on plain integers, ends in.
Tensor activate(Builder &b, const Tensor &x, file::Activation activation);

/// An element of `tensor` without its zero point.
Scalar centred(X element, const ModelTensor &tensor);
Scalar saturate(X x, const nn::Saturation &range);
Scalar rescale(X x, const Multiplier &by, const nn::Saturation &range = kAnyInt32);
inline Scalar rescale(X x, double by, const nn::Saturation &range = kAnyInt32) {
  return rescale(x, Multiplier::of(by), range);
}
/// The same with a multiplier that is known only at run time.
Scalar rescale(X x, X fraction, X exponent, const nn::Saturation &range = kAnyInt32);
/// Sums of 32 or 64 bits as `type`, with one multiplier, or one for each index of the last axis.
Tensor requantize(Builder &b, const Tensor &sums, llvm::ArrayRef<double> multipliers,
                  const nn::Saturation &range, DType type);

/// Of an integer above zero.
Scalar leadingZeros(X x);
/// `2^62 / x` for an unsigned `x` whose top bit is set.
Scalar reciprocal(X x);
/// The fraction and the exponent of `1 / sqrt(x)`.
std::pair<Scalar, Scalar> inverseSquareRoot(X x);

Tensor integerConstant(Builder &b, DType type, llvm::ArrayRef<int64_t> values);
/// Applies a function of int8 values, as a table.
Tensor tabulate(Builder &b, const Tensor &x, llvm::function_ref<int64_t(int32_t)> function);

/// The 16-bit logistic function and tanh, which interpolate in one table. They take steps of
/// 1 / (3 * 4096) and give steps of 2^-15.
class Sigmoids {
public:
  explicit Sigmoids(Builder &b);
  [[nodiscard]] Scalar logistic(X x) const;
  [[nodiscard]] Scalar tanh(X x) const;

private:
  [[nodiscard]] Scalar interpolate(X x, int fractionBits, int64_t beyond) const;

  Tensor table;
};

} // namespace ferrule::importer::tflite
