// The integer form of a convolution, matmul or sum pool whose factors are dequantised.
#pragma once

#include "graph/support/Coefficient.h"
#include "graph/support/QuantizationParameters.h"

namespace ferrule {

/// The float operation's result is `sums * scale + offset`.
struct IntegerAccumulation {
  mlir::Value sums;
  Coefficient scale, offset;
};

/// Weights with their zero points subtracted.
struct CenteredWeights {
  mlir::Value tensor;
  /// A bound on the sum of their magnitudes over one output element.
  double magnitude;
};

/// The result has the narrowest type that holds it.
CenteredWeights centerConstant(mlir::OpBuilder &builder, mlir::Value stored,
                               const QuantizationParameters &parameters, int64_t channelAxis);

/// Why `op` has no integer form, or null if it has one.
std::optional<std::string> whyNotInteger(nn::AccumulatingOpInterface op);

IntegerAccumulation buildIntegerAccumulation(mlir::OpBuilder &builder,
                                             nn::AccumulatingOpInterface op);

} // namespace ferrule
