// Chooses tiles, loop orders and algorithms from a layer's shape and the target's costs. The cycles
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

struct WinogradPlan {
  /// Output pixels along each side of a tile.
  int64_t tileSize;
  /// Tiles transformed at a time.
  int64_t band;
};

struct ConvShape {
  int64_t batch, height, width, inputChannels, outputChannels;
  /// The least that the output's height or width can be.
  int64_t smallestSide;
};

/// Null where the direct algorithm is faster. Both multiply through `matmul`.
std::optional<WinogradPlan> planWinograd(const Target &target, const Kernel &matmul,
                                         const ConvShape &shape);

} // namespace ferrule
