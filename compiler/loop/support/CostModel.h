// Chooses tiles and loop orders from a layer's shape and the target's costs. The cycles
// are rough, and only rank the choices.
#pragma once

#include "target/Kernels.h"

namespace ferrule {

/// The sizes of a matmul or depthwise reduction, at their largest.
struct ContractionShape {
  int64_t rows, columns, channels;
  /// Multiply instructions per accumulator.
  int64_t steps;
  /// Bytes from one column's input to the next.
  int64_t columnStrideBytes;
  /// Whether a tile may span several rows.
  bool hasStaticRows;
  /// The channels that a tile must have, if the weights are packed already.
  std::optional<int64_t> panelWidth;
  /// Whether `columns` is only typical. A last tile then wastes half its width on average.
  bool hasOpenColumns = false;
};

struct TileShape {
  int64_t rows, columns, channels;
  /// For the whole contraction.
  double cycles;
};

/// The fastest tile within the limits of `kernel`, which is a matmul or a depthwise.
TileShape chooseTile(const Target &target, const Kernel &kernel, const ContractionShape &shape);

/// Whether packed weights of this size arrive from beyond L2 on every run. Each panel is then worth
/// fetching ahead, however small it is.
bool streamsWeights(const Target &target, int64_t bytes);

/// How many tiles of pixels to run against one panel of weights before taking the next panel.
int64_t chooseTilesPerBlock(const Target &target, int64_t tiles, int64_t inputBytes,
                            int64_t weightBytes);

/// The same for a depthwise convolution, whose input rows take `rowBytes`.
int64_t chooseDepthwiseTilesPerBlock(const Target &target, int64_t tiles, int64_t rowBytes,
                                     bool isShared);

/// How many threads can work on a layer that needs scratch memory for each.
int64_t scratchSlots(const Target &target, int64_t pieces);

bool isWorthThreads(const Target &target, double cycles);

} // namespace ferrule
