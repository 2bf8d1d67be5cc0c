// The shapes that the MMALIB wrappers take, and the nearest of them to a layer's own.
#pragma once

#include "ir/LibraryCall.h"
#include "target/OpenPoints.h"

#include "llvm/Support/Error.h"

namespace ferrule {

struct ConvGeometry {
  int64_t inputChannels, outputChannels, groups = 1;
  /// With the gaps of a dilation.
  std::array<int64_t, 2> kernel{1, 1}, strides{1, 1};
  bool isDilated = false;

  [[nodiscard]] bool isDepthwise() const {
    return groups > 1 && groups == inputChannels && groups == outputChannels;
  }
};

/// One axis of an image, with the padding that the layer asks for.
struct ImageAxis {
  int64_t size, before, after;
};

/// How a call covers one axis.
struct Border {
  /// What the image is padded with beforehand, in zero points.
  int64_t before = 0, after = 0;
  /// What the wrapper adds on each side, in zeros.
  int64_t wrapper = 0;
  /// The call's outputs, and how many of them come ahead of the layer's first.
  int64_t outputs = 0, skipped = 0;
};

/// A geometry that gives the layer's result, and perhaps more, once the weights are padded with
/// zeros. Its strides are the layer's or 1, and its groups the layer's or 1.
struct MmaGeometry {
  ConvGeometry shape;
  LibraryCall call;
  /// Rows, then columns.
  std::array<Border, 2> borders{};

  /// The error says why no geometry will do.
  static llvm::Expected<MmaGeometry> ofConv(const ConvGeometry &layer,
                                            const std::array<ImageAxis, 2> &image, unsigned bits,
                                            bool hasZeroPoint, const OpenPoints &avoided);
  static llvm::Expected<MmaGeometry> ofMatmul(int64_t depth, int64_t columns, unsigned bits,
                                              const OpenPoints &avoided);
  /// For `mmalib_matmul_i16`, whose rows are a multiple of `call.channelStep` too.
  static llvm::Expected<MmaGeometry> ofProduct(int64_t depth, int64_t columns,
                                               const OpenPoints &avoided);
};

/// Padding may multiply a call's work by this much. In TI's figures the MMA is 27 to 95 times as
/// fast as plain loops.
constexpr int64_t kMostMmaWaste = 16;

/// The MMA multiplies one vector by a square matrix in each cycle, so it cannot take fewer than
/// this for `outputs` sums of `depth` products at each of `pixels`.
int64_t leastMmaCycles(int64_t outputs, int64_t depth, int64_t pixels, unsigned bits);
/// A depthwise layer fills no such matrix. It cannot give more than one vector in a cycle.
int64_t leastDepthwiseCycles(int64_t outputs, unsigned bits);

} // namespace ferrule
