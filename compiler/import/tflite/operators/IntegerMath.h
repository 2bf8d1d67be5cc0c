// The ranges, activations and tables that TensorFlow Lite Micro's kernels share.
//
// Multipliers are worked out in double, as those kernels do: their last bit can change a result.
#pragma once

#include "import/tflite/operators/Operators.h"

namespace ferrule::importer::tflite {

/// The zero point of `tensor`, and what its type and the activation leave of its range.
nn::Saturation rangeOf(const ModelTensor &tensor,
                       file::Activation activation = file::Activation::NONE);
/// The activation that an operator on floats, or on plain integers, ends in.
Tensor activate(Builder &b, const Tensor &x, file::Activation activation);

/// An element of `tensor` without its zero point.
Scalar centred(X element, const ModelTensor &tensor);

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
