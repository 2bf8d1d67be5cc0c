// The functions of TI's firmware that compute a whole layer. BeagleY-AI's firmware exports them
// all.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace ferrule {

/// TI's documents ask for a multiple of this many output channels in a convolution.
constexpr int64_t kDocumentedChannels = 64;

struct Wrapper {
  /// Which numbers follow the buffers, as `ferrule_firmware.h` declares them.
  enum class Form : uint8_t { Conv, SlicedConv, GroupedConv, Depthwise, Matmul, Pool };

  llvm::StringLiteral name;
  Form form;
  /// Of its input, weights and output.
  unsigned bits;
  /// Whether TI's own tests show how it rounds, and that it adds the bias exactly.
  bool isRoundingConfirmed = false, isBiasConfirmed = true;

  /// Null if the firmware has none.
  static const Wrapper *named(llvm::StringRef name);
  static const Wrapper *of(Form form, unsigned bits);
};

} // namespace ferrule
