// The MMA gives `saturate(round((sum + bias) * scale / 2^shift))` and has no zero point. This finds
// the three numbers that come closest to a real scale and offset.
#pragma once

#include "ir/NN.h"

namespace ferrule {

/// One output channel, whose exact result is `(sum + bias) * multiplier + offset`.
struct RealChannel {
  double multiplier, offset, bias;
  /// A bound on the magnitude of `sum`.
  double largestSum;
};

struct MmaChannel {
  int64_t bias = 0, scale = 1, shift = 0;
  /// The sum cannot move the result, so the weights must be zero and the bias is the result.
  bool isConstant = false;
  /// The largest distance from the exact result, in units of the output, before rounding.
  double error = 0;
};

/// `output` is the signed range of the result; `bits` is 8 or 16. Null if no choice is close
/// enough.
std::optional<MmaChannel> scaleForMma(const RealChannel &channel, const nn::Saturation &output,
                                      unsigned bits);

} // namespace ferrule
