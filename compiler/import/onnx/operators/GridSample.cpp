// GridSample, and AffineGrid, which makes its grids.
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

constexpr double kCubicCoefficient = -0.75;

struct Tap {
  SmallVector<Scalar> subscripts;
  Scalar weight;
  Scalar isInside;
};

struct Sampling {
  StringRef mode, padding;
  bool alignsCorners;

  /// The whole positions that are read for `position`, each with its weight.
  [[nodiscard]] SmallVector<std::pair<Scalar, Scalar>> neighbours(X position) const {
    if (mode == "nearest")
      return {{roundEven(position), 1}};
    Scalar below = floor(position);
    Scalar t = position - below;
    if (mode.ends_with("linear"))
      return {{below, 1 - t}, {below + 1, t}};
    SmallVector<std::pair<Scalar, Scalar>> taps;
    for (int offset = -1; offset <= 2; ++offset)
      taps.emplace_back(below + offset, cubicWeight(abs(t - offset), kCubicCoefficient));
    return taps;
  }

  /// Mirrors about the centres of the outer pixels, or about their outer edges.
  [[nodiscard]] Scalar reflected(X position, const Dim &size) const {
    double edge = alignsCorners ? 0 : -0.5;
    Scalar period = maximum(
        position.builder().scalar(position.type(), 2 * (alignsCorners ? size - 1 : size)), 1);
    Scalar phase = abs(position - edge) % period;
    return minimum(phase, period - phase) + edge;
  }

  /// Each of `taps` combined with each tap along one more axis.
  [[nodiscard]] SmallVector<Tap, 1> extend(ArrayRef<Tap> taps, X coordinate,
                                           const Dim &size) const {
    Scalar position =
        alignsCorners ? (coordinate + 1) * 0.5 * (size - 1) : ((coordinate + 1) * size - 1) * 0.5;
    SmallVector<Tap, 1> result;
    for (auto [whole, weight] : neighbours(position)) {
      if (padding == "reflection")
        whole = reflected(whole, size);
      // NaN fails the comparison. The second clamp is for sizes that a float cannot hold exactly.
      Scalar inside = select(whole > 0, minimum(whole, size - 1), 0);
      Scalar subscript = minimum(inside.to(DType::I64), size - 1).to(DType::Index);
      for (Tap tap : taps) {
        tap.subscripts.push_back(subscript);
        tap.weight = tap.weight * weight;
        if (padding == "zeros")
          tap.isInside = tap.isInside & equal(inside, whole);
        result.push_back(tap);
      }
    }
    return result;
  }
};

Tensor importGridSample(Node &node) {
  const Tensor &x = node.inputOfRank(0, 3, 5);
  node.floatInput(1);
  const Tensor &grid = node.inputOfRank(1, x.rank(), x.rank());
  int64_t axes = x.rank() - 2;
  require(mustEqual(grid.shape[0], x.shape[0]) && mustEqual(grid.shape.back(), axes),
          "a grid of shape {0} does not fit an input of shape {1}", grid.shape, x.shape);
  Sampling sampling{node.opset() < 20 ? node.choice("mode", {"bilinear", "nearest", "bicubic"})
                                      : node.choice("mode", {"linear", "nearest", "cubic"}),
                    node.choice("padding_mode", {"zeros", "border", "reflection"}),
                    node.flag("align_corners")};
  bool picks = sampling.mode == "nearest";
  require(picks || isFloat(x.type), "cannot interpolate {0}", x.type);
  Shape shape{x.shape[0], x.shape[1]};
  llvm::append_range(shape, ArrayRef(grid.shape).slice(1, axes));

  return node.generate(shape, [&](Scalars i) {
    SmallVector<Tap, 1> taps{
        {{i[0], i[1]}, node.scalar(grid.type, 1), node.scalar(DType::Bool, 1)}};
    for (int64_t axis = 0; axis < axes; ++axis) {
      SmallVector<Scalar> entry{i[0]};
      llvm::append_range(entry, i.drop_front(2));
      // A grid lists the innermost axis first.
      entry.push_back(axes - 1 - axis);
      taps = sampling.extend(taps, node.load(grid, entry), x.shape[axis + 2]);
    }
    auto read = [&](const Tap &tap) {
      return select(tap.isInside, node.load(x, tap.subscripts), 0);
    };
    if (picks)
      return read(taps.front());
    Scalar sum = 0;
    for (const Tap &tap : taps)
      sum = sum + read(tap) * tap.weight.to(x.type);
    return sum;
  });
}

Tensor importAffineGrid(Node &node) {
  const Tensor &theta = node.floatInput(0);
  Shape size = node.sizesInput(1);
  int64_t axes = std::ssize(size) - 2;
  require((axes == 2 || axes == 3) && mustEqual(theta.shape, {size[0], axes, axes + 1}),
          "theta of shape {0} does not fit size {1}", theta.shape, size);
  bool alignsCorners = node.flag("align_corners");
  Shape shape = size;
  shape.erase(shape.begin() + 1);
  shape.push_back(axes);
  return node.generate(shape, [&](Scalars i) {
    Scalar sum = node.load(theta, {i[0], i.back(), axes});
    for (int64_t column = 0; column < axes; ++column) {
      Scalar twice = i[axes - column].to(theta.type) * 2;
      Scalar extent = node.scalar(theta.type, shape[axes - column]);
      Scalar coordinate =
          (alignsCorners ? twice / maximum(extent - 1, 1) : (twice + 1) / extent) - 1;
      sum = sum + node.load(theta, {i[0], i.back(), column}) * coordinate;
    }
    return sum;
  });
}

} // namespace

void addGridSampleOperators(OperatorTable &table) {
  table["AffineGrid"] = importAffineGrid;
  table["GridSample"] = importGridSample;
}

} // namespace ferrule::importer
