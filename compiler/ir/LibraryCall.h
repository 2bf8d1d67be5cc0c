// A whole layer that a library on the device computes. The operation keeps its meaning, and so its
// reference lowering; the mark only says who does the work.
#pragma once

#include "mlir/IR/Operation.h"

namespace ferrule {

struct LibraryCall {
  std::string function;
  /// Whether it runs on the matrix unit.
  bool offloaded = false;
  /// Of the source operation, before any padding.
  int64_t macs = 0;
  /// The matrix unit cannot compute the source operation in fewer.
  int64_t leastCycles = 0;
  /// Buffers must be dense, hold one image, and start at a multiple of this many bytes.
  int64_t alignment = 1;
  /// A call may compute any multiple of this many output channels; 0 if it must compute all.
  int64_t channelStep = 0;
  /// Such a slice should be a multiple of this many channels.
  int64_t preferredChannelStep = 0;
  /// How far the call may read ahead of its input's start.
  int64_t guardBytes = 0;
  /// The largest distance from the exact result, in units of the output, before rounding.
  double errorUnits = 0;
  /// What the call assumes of the library that no source confirms.
  std::vector<std::string> unconfirmed;

  static std::optional<LibraryCall> of(mlir::Operation *op);
  static bool marks(mlir::Operation *op);
  void attachTo(mlir::Operation *op) const;
};

} // namespace ferrule
