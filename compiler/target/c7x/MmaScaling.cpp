#include "target/c7x/MmaScaling.h"

#include <cmath>

namespace ferrule {
namespace {

/// The range that TI's own compiler uses, and outside which nothing is confirmed.
constexpr double kLargestScale = 127;
constexpr int kLargestShift = 31;
/// Two reals this close are also this close once they are rounded.
constexpr double kLargestInt8Error = 2;
/// A 7-bit scale is off by up to one part in 128, and the bias by half a step.
constexpr double kLargestInt16Error = 65536.0 / 128 + kLargestScale / 2;
/// The mean of a half-normal activation, as a share of a range that ends five deviations out.
constexpr double kTypicalShare = 0.16;

MmaChannel nearestRatio(double multiplier) {
  MmaChannel best;
  double bestDistance = HUGE_VAL;
  for (int shift = 0; shift <= kLargestShift; ++shift) {
    double scale = std::clamp(std::nearbyint(std::ldexp(multiplier, shift)), 1.0, kLargestScale);
    if (double distance = std::fabs(std::ldexp(scale, -shift) - multiplier);
        distance < bestDistance) {
      bestDistance = distance;
      best = {.scale = static_cast<int64_t>(scale), .shift = shift};
    }
  }
  return best;
}

} // namespace

std::optional<MmaChannel> scaleForMma(const RealChannel &channel, const nn::Saturation &output,
                                      unsigned bits) {
  auto low = static_cast<double>(output.min);
  auto high = static_cast<double>(output.max);
  double centre = channel.bias * channel.multiplier + channel.offset;
  double swing = channel.largestSum * std::fabs(channel.multiplier);
  double least = std::clamp(centre - swing, low, high);
  double most = std::clamp(centre + swing, low, high);
  MmaChannel constant{.bias = std::llround(std::clamp(centre, low, high)),
                      .isConstant = true,
                      .error = most - least};
  double allowed = bits == 8 ? kLargestInt8Error : kLargestInt16Error;

  MmaChannel result = nearestRatio(channel.multiplier);
  double ratio = std::ldexp(static_cast<double>(result.scale), -static_cast<int>(result.shift));
  double room = (bits == 8 ? INT32_MAX : 0x1p52) - channel.largestSum;
  auto sumGiving = [&](double value) { return (value - centre) / channel.multiplier; };
  // The bias can make one result exact. The typical one is best, since pooling does not average out
  // an error of one sign. If that leaves an end of the range too far off, the middle one is taken.
  double zero = std::clamp(static_cast<double>(output.zeroPoint), least, most);
  for (double exact : {zero + (least + most - 2 * zero) * kTypicalShare, (least + most) / 2}) {
    double bias = std::nearbyint(exact / ratio - sumGiving(exact));
    auto errorAt = [&](double value) {
      return std::fabs((sumGiving(value) + bias) * ratio - value);
    };
    result.error = std::max(errorAt(least), errorAt(most));
    if (channel.multiplier > 0 && least < most && std::fabs(bias) <= room &&
        result.error <= allowed) {
      result.bias = static_cast<int64_t>(bias);
      return result;
    }
  }
  return constant.error <= kLargestInt8Error ? std::optional(constant) : std::nullopt;
}

} // namespace ferrule
