// How many products of bytes an i32 can sum, whatever their values.
#pragma once

#include <cstdint>

namespace ferrule {

/// A byte less its zero point, times a signed byte.
constexpr int64_t kDeepestByteSum = INT32_MAX / (UINT8_MAX * -INT8_MIN);
/// Two bytes, each less its zero point.
constexpr int64_t kDeepestCentredSum = INT32_MAX / (UINT8_MAX * UINT8_MAX);

} // namespace ferrule
