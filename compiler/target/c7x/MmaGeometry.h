// The shapes that the MMALIB wrappers take, and the nearest of them to a layer's own.
#pragma once

#include "ir/LibraryCall.h"

namespace ferrule {

struct ConvGeometry {
  int64_t inputChannels, outputChannels, groups = 1;
  /// With the gaps of a dilation.
  std::array<int64_t, 2> kernel{1, 1}, strides{1, 1};
};

/// A geometry that gives the layer's result, and perhaps more, once the weights are padded with
/// zeros. Its strides are the layer's or 1, and its groups the layer's or 1.
struct MmaGeometry {
  ConvGeometry shape;
  LibraryCall call;

  /// Null if every such geometry would multiply mostly zeros.
  static std::optional<MmaGeometry> ofConv(const ConvGeometry &layer, unsigned bits);
  static MmaGeometry ofMatmul(int64_t depth, int64_t columns, unsigned bits);
};

} // namespace ferrule
