// What a convolution's constant 3x3 filters allow Winograd's algorithm, and their transform.
#pragma once

#include "ir/NN.h"
#include "loop/tile/SensitiveBuffers.h"

namespace ferrule::winograd {

constexpr int64_t kKernelSize = 3;

/// The largest tile, 4 or 2, at which no transform or sum of `conv` can overflow; otherwise 0.
int64_t largestSafeTile(nn::ConvOp conv);

/// Why the float transforms could not keep `conv` as accurate as the model needs, or nothing.
llvm::StringRef whyInaccurate(nn::ConvOp conv, const SensitiveBuffers &sensitive);

/// How strongly float filters read each input channel: its squared weights, with 1 for the most.
std::vector<float> channelGains(nn::ConvOp conv);

/// `G w G'` for each filter, as `[points * points, output channels, input channels]` of f32 or i16.
mlir::TypedAttr transformWeights(nn::ConvOp conv, int64_t points);

} // namespace ferrule::winograd
