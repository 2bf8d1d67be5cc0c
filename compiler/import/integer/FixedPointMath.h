// TensorFlow Lite's fixed-point arithmetic, built as IR. Scalars here are i32.
#pragma once

#include "import/build/Builder.h"
#include "ir/FixedPoint.h"
#include "ir/NN.h"

namespace ferrule::importer {

using X = const Scalar &;

constexpr nn::Saturation kAnyInt32{0, INT32_MIN, INT32_MAX}, kAnyInt16{0, INT16_MIN, INT16_MAX};
/// The integer bits of a sum of values that are each at most 1.
constexpr int kSumBits = 12;

/// `a * b / 2^31`.
Scalar highProduct(X a, X b);
/// `x / 2^places`, with ties away from zero.
Scalar dropBits(X x, int places);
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
/// Of at least 1 with `kSumBits` integer bits. The result has five.
Scalar logarithm(X x);

Tensor integerConstant(Builder &b, DType type, llvm::ArrayRef<int64_t> values);

} // namespace ferrule::importer
