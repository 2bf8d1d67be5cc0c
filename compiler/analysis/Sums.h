// When a float sum is long enough for its rounding to matter.
//
// Each addition rounds at the size of the sum so far. On flat data those errors all have one sign,
// so n terms in one f32 accumulator can be off by n * 2e-8 of their sum, and from 2^24 terms on the
// sum stops growing. Longer sums than the limits here therefore keep their total in f64.
#pragma once

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

namespace ferrule {

/// The most terms of a reduction, a pool or a scan that one f32 accumulator takes.
constexpr int64_t kLongestPlainSum = 1024;
/// The same for a convolution or a matmul, whose weights keep the errors from lining up. Even if
/// they do, the error stays below 1e-4.
constexpr int64_t kLongestPlainContraction = 4096;

/// Whether `op` is a reduction that only ever adds to its one f32 result. Its terms may then be
/// summed in any grouping.
bool isFloatSum(mlir::Operation *op);

} // namespace ferrule
