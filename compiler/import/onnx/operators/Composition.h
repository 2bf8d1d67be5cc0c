// Operators that are defined in terms of standard ones.
#pragma once

#include "import/onnx/Node.h"

#include <variant>

namespace ferrule::importer {

using AttributeValue = std::variant<int64_t, float, llvm::StringRef, Integers>;
using AttributeValues = llvm::SmallVector<std::pair<llvm::StringRef, AttributeValue>, 2>;
using OptionalTensors = llvm::ArrayRef<std::optional<Tensor>>;

/// The first `count` outputs of the standard operator `name`, as opset 23 defines it.
llvm::SmallVector<Tensor, 3> outputsOf(Builder &b, llvm::StringRef name, OptionalTensors inputs,
                                       const AttributeValues &attributes, int64_t count);

inline Tensor outputOf(Builder &b, llvm::StringRef name, OptionalTensors inputs,
                       const AttributeValues &attributes = {}) {
  return outputsOf(b, name, inputs, attributes, 1).front();
}

/// `x` plus `bias`, if there is one.
Tensor withBias(Builder &b, const Tensor &x, const std::optional<Tensor> &bias);

/// The product of quantised matrices, in floats. `scale` is that of `a` times that of `weights`.
Tensor scaledProduct(Builder &b, const Tensor &a, const std::optional<Tensor> &zero,
                     const Tensor &weights, const std::optional<Tensor> &weightsZero,
                     const Tensor &scale);

} // namespace ferrule::importer
