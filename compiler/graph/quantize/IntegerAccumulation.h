// The integer form of a convolution, matmul or sum pool whose factors are dequantised.
#pragma once

#include "graph/support/Coefficient.h"

namespace ferrule {

/// The float operation's result is `sums * scale + offset`.
struct IntegerAccumulation {
  mlir::Value sums;
  Coefficient scale, offset;
};

/// Why `op` has no integer form, or null if it has one.
std::optional<std::string> whyNotInteger(nn::AccumulatingOpInterface op);

IntegerAccumulation buildIntegerAccumulation(mlir::OpBuilder &builder,
                                             nn::AccumulatingOpInterface op);

} // namespace ferrule
