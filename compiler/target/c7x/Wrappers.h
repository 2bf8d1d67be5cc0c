// The functions of TI's firmware that compute a whole layer. BeagleY-AI's firmware exports them
// all.
#pragma once

#include "target/OpenPoints.h"

namespace ferrule {

/// TI's documents ask for a multiple of this many output channels in a convolution.
constexpr int64_t kDocumentedChannels = 64;

/// What a wide product shifts its sums by; see `WideProduct.h`.
constexpr int kProductShift = 15;
/// The streaming engine reads ahead of an input by its top padding, and by at least this much.
constexpr int64_t kLeastGuardBytes = 128;

struct Wrapper {
  /// Which numbers follow the buffers, as `ferrule_firmware.h` declares them.
  enum class Form : uint8_t { Conv, SlicedConv, GroupedConv, Depthwise, Matmul, Product, Pool };

  llvm::StringLiteral name;
  Form form;
  /// Of its input, weights and output.
  unsigned bits;
  /// The point that stands for its arithmetic; none where TI's source shows all of it.
  std::optional<OpenPoint> point;

  /// Null if the firmware has none.
  static const Wrapper *named(llvm::StringRef name);
  static const Wrapper *of(Form form, unsigned bits);
};

} // namespace ferrule
