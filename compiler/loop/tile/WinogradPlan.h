// Chooses between Winograd's algorithms and the direct one, by the cost model's cycles.
#pragma once

#include "target/Kernels.h"

namespace ferrule {

struct WinogradPlan {
  /// Output pixels along each side of a tile.
  int64_t tileSize;
  /// Tiles transformed at a time.
  int64_t band;
  /// With fewer tiles than this, which only an open size can give, the direct algorithm is faster.
  int64_t leastTiles = 0;
};

struct ConvShape {
  int64_t batch, height, width, inputChannels, outputChannels;
  std::array<int64_t, 2> dilations;
  /// Whether the first three are only typical, and others may come at run time.
  bool isOpen;
};

/// Null where the direct algorithm is faster. That multiplies through `direct`, and Winograd's
/// through `matmul`.
std::optional<WinogradPlan> planWinograd(const Target &target, const Kernel &direct,
                                         const Kernel &matmul, const ConvShape &shape,
                                         int64_t largestTile);

} // namespace ferrule
