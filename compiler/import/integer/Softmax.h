// The softmax of 8-bit integers and its logarithm, as TensorFlow Lite Micro computes them.
#pragma once

#include "import/integer/FixedPointMath.h"

namespace ferrule::importer {

class ByteSoftmax {
public:
  /// A longer sum could overflow.
  static constexpr int64_t kMostClasses = (1 << kSumBits) - 1;

  /// Works along `axes`. One unit of `x` is worth `step`.
  ByteSoftmax(Builder &b, const Tensor &x, llvm::ArrayRef<int64_t> axes, double step);

  /// As integers of `type`, in steps of `scale`, which must be at least 2^-16.
  Tensor shares(DType type, double scale, const nn::Saturation &range);
  /// As int8, in steps of 1/16 below 127.
  Tensor logarithms();

private:
  /// The entry for how far `element` is below `most`, or else the last one.
  Scalar lookUp(const Tensor &table, X element, X most);

  Builder &b;
  Tensor x;
  /// The axes that are not summed.
  Integers kept;
  /// `-i * step` with five integer bits, for as long as its power is not taken to be zero.
  llvm::SmallVector<int64_t> exponents;
  Tensor powers, maxima, sums;
};

} // namespace ferrule::importer
