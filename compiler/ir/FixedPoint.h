// TensorFlow Lite's way to multiply an integer by a real number, which `nn.rescale` carries out.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace ferrule {

/// `fraction * 2^(exponent - 31)`.
struct Multiplier {
  int32_t fraction = 0;
  int exponent = 0;

  /// The fraction's magnitude is at least 2^30, unless `real` is too small to matter.
  static Multiplier of(double real) {
    if (!std::isfinite(real))
      return {INT32_MAX, std::numeric_limits<float>::max_exponent};
    int exponent = 0;
    int64_t fraction = std::llround(std::ldexp(std::frexp(real, &exponent), 31));
    if (fraction > INT32_MAX) {
      fraction /= 2;
      ++exponent;
    }
    return exponent < -31 ? Multiplier() : Multiplier{static_cast<int32_t>(fraction), exponent};
  }

  [[nodiscard]] int leftShift() const { return std::max(exponent, 0); }
  [[nodiscard]] int rightShift() const { return std::max(-exponent, 0); }
  /// What `normal` promises of an `nn.rescale`.
  [[nodiscard]] bool isNormal() const { return fraction >= (1 << 30) && exponent < 0; }
  /// The fraction rounded to 15 bits, for a 64-bit value.
  [[nodiscard]] int32_t shortFraction() const {
    return static_cast<int32_t>(std::min<int64_t>((int64_t{fraction} + 0x8000) >> 16, INT16_MAX));
  }
};

/// `x / 2^shift`, with ties away from zero.
inline int64_t shiftRounding(int64_t x, int64_t shift) {
  return shift == 0 ? x : (x + (int64_t{1} << (shift - 1)) - (x < 0 ? 1 : 0)) >> shift;
}

/// `nn.rescale` of an i32, before the zero point.
inline int64_t rescaleNarrow(int64_t x, int64_t fraction, int64_t shift) {
  return shiftRounding((x * fraction + (1 << 30)) >> 31, shift & 31);
}

/// The same of an i64.
inline int64_t rescaleWide(int64_t x, int64_t fraction, int64_t shift) {
  uint64_t half = (uint64_t{1} << (shift & 63)) / 2;
  return static_cast<int32_t>(static_cast<int64_t>(static_cast<uint64_t>(x) * fraction + half) >>
                              (shift & 63));
}

} // namespace ferrule
