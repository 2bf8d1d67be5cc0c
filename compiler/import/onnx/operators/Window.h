// The sliding window of a convolution or a pooling.
#pragma once

#include "import/onnx/Node.h"

namespace ferrule::importer {

/// Every list has one entry for each spatial axis.
struct Window {
  Integers kernel, strides, dilations;
  /// Spreads the input's pixels apart before it is padded.
  Integers inputDilations;
  /// Padding. It is symbolic where SAME padding meets a stride and a symbolic size.
  Shape before, after;
  Shape input, output;

  /// Reads strides, dilations and explicit pads, and leaves `output` empty.
  static Window readAttributes(Node &node, const Tensor &x, Integers kernel);
  /// Also applies `auto_pad` and finds the output, which must never be empty.
  static Window read(Node &node, const Tensor &x, Integers kernel, bool roundsUp = false);

  [[nodiscard]] int64_t rank() const { return std::ssize(kernel); }
  /// The extent of the dilated kernel.
  [[nodiscard]] int64_t reach(int64_t axis) const {
    return (kernel[axis] - 1) * dilations[axis] + 1;
  }
  [[nodiscard]] bool hasFixedPads() const;
  /// Top, left, bottom, right, as `nn` operations take them.
  [[nodiscard]] Integers planarPads() const;
  /// A one-dimensional window as one of height 1; any other as it is.
  [[nodiscard]] Window planar() const;
  [[nodiscard]] Shape outputShape(const Dim &batch, const Dim &channels) const;
  void requireOutput() const;

  /// The input pixel that one tap of one window reads.
  struct Tap {
    /// In bounds, even where the tap falls on padding.
    llvm::SmallVector<Scalar> position;
    Scalar isInside;
  };
  [[nodiscard]] Tap locate(Scalars outputIndex, Scalars kernelIndex) const;
};

/// Reads a list of `count` window parameters, each at least `least`, which is also the default.
Integers windowList(Node &node, llvm::StringRef name, int64_t count, int64_t least);

/// A rank-3 shape with a height of 1 added; any other as it is.
Shape planarShape(Shape shape);

// What the kinds of convolution share.

/// Checks that `weights` suit `x`, and gives the kernel's shape.
Integers kernelOf(Node &node, const Tensor &x, const Tensor &weights);
/// The number of groups, for weights of shape `[O, I / groups, kernel...]`.
int64_t checkedGroups(Node &node, const Tensor &x, const Tensor &weights);
/// Bytes less their zero points come as i16, and are summed in i32, which they must not overflow.
Tensor convolve(Builder &b, Tensor x, Tensor weights, const std::optional<Tensor> &bias,
                const Window &window, int64_t groups);
/// The same for three or more spatial axes. Null if the window is too large along the first ones.
std::optional<Tensor> convolveVolume(Builder &b, const Tensor &x, const Tensor &weights,
                                     const std::optional<Tensor> &bias, const Window &window,
                                     int64_t groups);

} // namespace ferrule::importer
