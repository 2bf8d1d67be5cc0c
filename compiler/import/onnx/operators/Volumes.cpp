// Convolutions over three or more spatial axes, as convolutions over one axis fewer.
//
// The positions along the first axis, the *depth*, join the batch. The slices that the window's
// taps read along it join the channels, or for a depthwise convolution are convolved apart and
// added.
#include "import/onnx/operators/Window.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Each tap along the leading axes is a copy or a layer of its own.
constexpr int64_t kMostSlices = 256;

Shape inserted(Shape shape, int64_t axis, const Dim &size) {
  shape.insert(shape.begin() + axis, size);
  return shape;
}

/// With the sizes at `axis` and the next as one.
Shape merged(Shape shape, int64_t axis) {
  shape[axis] = shape[axis] * shape[axis + 1];
  shape.erase(shape.begin() + axis + 1);
  return shape;
}

/// The order of `rank` axes in which axis `from` has moved to `to`.
Integers moving(int64_t rank, int64_t from, int64_t to) {
  Integers order = axisRange(0, rank);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

Window withoutAxis(Window window, int64_t axis) {
  for (Integers *list :
       {&window.kernel, &window.strides, &window.dilations, &window.inputDilations})
    list->erase(list->begin() + axis);
  for (Shape *list : {&window.before, &window.after, &window.input, &window.output})
    list->erase(list->begin() + axis);
  return window;
}

bool readsOnePixel(const Window &window, int64_t axis) {
  return window.kernel[axis] == 1 && window.strides[axis] == 1 &&
         window.inputDilations[axis] == 1 && window.before[axis] == 0 && window.after[axis] == 0;
}

class VolumeConvolution {
public:
  VolumeConvolution(Builder &b, const Tensor &x, const Tensor &weights,
                    const std::optional<Tensor> &bias, const Window &window, int64_t groups)
      : b(b), weights(weights), bias(bias), window(window), plane(withoutAxis(window, 0)),
        groups(groups), phases(window.inputDilations[0]), last(x.rank() - 1),
        isDepthwise(groups > 1 && weights.shape[1] == 1),
        positions(window.output[0].ceilDiv(phases)) {
    // A copy and not a transposition, so that it happens before the slices multiply its cost.
    Integers loops = moving(x.rank(), last, 1);
    Shape shape(x.rank());
    for (auto [loop, size] : llvm::zip(loops, x.shape))
      shape[loop] = size;
    volume = b.compute(shape, {{x, loops}}, [](Scalars e) { return e[0]; });

    Shape before(x.rank()), after(x.rank());
    before[1] = window.before[0].floorDiv(phases);
    after[1] = window.after[0].ceilDiv(phases);
    // Slices that are convolved apart share their padding.
    for (int64_t axis = 0; isDepthwise && axis < plane.rank(); ++axis) {
      if (plane.inputDilations[axis] != 1)
        continue;
      before[axis + 2] = std::exchange(plane.before[axis], 0);
      after[axis + 2] = std::exchange(plane.after[axis], 0);
      plane.input[axis] = plane.input[axis] + before[axis + 2] + after[axis + 2];
    }
    volume = b.pad(volume, before, after, 0);
  }

  /// A transposed convolution has a *phase* for each position between two of its input's, and each
  /// of those sees only some of the taps.
  Tensor run() {
    Shape shape = inserted(plane.outputShape(volume.shape[0], weights.shape[0]), 1, positions);
    SmallVector<Tensor, 2> parts;
    for (int64_t phase = 0; phase < phases; ++phase)
      parts.push_back(b.reshape(convolvePhase(phase), phases == 1 ? shape : inserted(shape, 2, 1)));
    shape[1] = positions * phases;
    Tensor all = b.reshape(b.concat(parts, 2), shape);
    return b.transpose(b.sliceAxis(all, 1, 0, window.output[0]), moving(last + 1, 1, 2));
  }

private:
  Tensor convolvePhase(int64_t phase) {
    int64_t unpadded = phases == 1 ? 0 : *window.before[0].constant() % phases;
    Integers taps;
    SmallVector<Tensor, 3> slices;
    for (int64_t tap = 0; tap < window.kernel[0]; ++tap) {
      int64_t position = phase + tap * window.dilations[0] - unpadded;
      if (position % phases != 0)
        continue;
      taps.push_back(tap);
      slices.push_back(sliceAlong(volume, 1, position / phases, positions, window.strides[0]));
    }
    if (taps.empty())
      return onlyBias();
    if (!isDepthwise)
      return convolvePlanes(joinChannels(slices), filtersOf(taps), bias);
    Tensor sum = convolvePlanes(slices[0], filtersOf(taps[0]), bias);
    for (auto [slice, tap] : llvm::drop_begin(llvm::zip(slices, taps)))
      sum = b.map({sum, convolvePlanes(slice, filtersOf(tap), std::nullopt)},
                  [](Scalars e) { return e[0] + e[1]; });
    return sum;
  }

  Tensor sliceAlong(const Tensor &x, int64_t axis, int64_t start, const Dim &count, int64_t step) {
    Shape starts(x.rank()), sizes = x.shape;
    Integers steps(x.rank(), 1);
    std::tie(starts[axis], sizes[axis], steps[axis]) = std::tuple(start, count, step);
    return b.slice(x, starts, sizes, steps);
  }

  /// Each group gets its channels of the first slice, then those of the next.
  Tensor joinChannels(MutableArrayRef<Tensor> slices) {
    if (slices.size() == 1 || groups == 1)
      return b.concat(slices, last);
    Shape shape = inserted(slices[0].shape, last, groups);
    shape.back() = weights.shape[1];
    for (Tensor &slice : slices)
      slice = b.reshape(slice, shape);
    Tensor joined = b.concat(slices, last + 1);
    return b.reshape(joined, merged(joined.shape, last));
  }

  /// The taps are evenly spaced.
  Tensor filtersOf(ArrayRef<int64_t> taps) {
    Tensor part =
        sliceAlong(weights, 2, taps[0], std::ssize(taps), taps.size() > 1 ? taps[1] - taps[0] : 1);
    part = b.transpose(part, moving(last + 1, 2, 1));
    return b.reshape(part, merged(part.shape, 1));
  }

  Tensor convolvePlanes(const Tensor &slice, const Tensor &filters,
                        const std::optional<Tensor> &offsets) {
    Tensor planes =
        b.transpose(b.reshape(slice, merged(slice.shape, 0)), moving(last, last - 1, 1));
    return convolve(b, planes, filters, offsets, plane, groups);
  }

  Tensor onlyBias() {
    Shape shape = plane.outputShape(volume.shape[0] * positions, weights.shape[0]);
    return bias ? b.compute(shape, {{*bias, {1}}}, [](Scalars e) { return e[0]; })
                : b.fill(shape, b.scalar(volume.type, 0));
  }

  Builder &b;
  const Tensor &weights;
  const std::optional<Tensor> &bias;
  const Window &window;
  Window plane;
  int64_t groups, phases, last;
  bool isDepthwise;
  /// Of each phase, along the depth.
  Dim positions;
  /// The padded input, with its channels last.
  Tensor volume;
};

} // namespace

std::optional<Tensor> convolveVolume(Builder &b, const Tensor &x, const Tensor &weights,
                                     const std::optional<Tensor> &bias, const Window &window,
                                     int64_t groups) {
  // A window that only runs along time sees each frame as one row of pixels, with no copy.
  int64_t row = window.rank() - 2;
  if (window.kernel[0] > 1 && readsOnePixel(window, row) && readsOnePixel(window, row + 1)) {
    Window flat = withoutAxis(window, row + 1);
    flat.input[row] = flat.output[row] = window.input[row] * window.input[row + 1];
    Tensor result =
        convolve(b, b.reshape(x, merged(x.shape, row + 2)),
                 b.reshape(weights, merged(weights.shape, row + 2)), bias, flat, groups);
    return b.reshape(result, window.outputShape(x.shape[0], weights.shape[0]));
  }
  int64_t slices = 1;
  for (int64_t axis = 0; axis < row; ++axis)
    if (slices *= std::max(window.kernel[axis], window.inputDilations[axis]); slices > kMostSlices)
      return std::nullopt;
  return VolumeConvolution(b, x, weights, bias, window, groups).run();
}

} // namespace ferrule::importer
