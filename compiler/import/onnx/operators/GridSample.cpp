// GridSample, and AffineGrid, which makes its grids.
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

constexpr double kCubicCoefficient = -0.75;

/// A whole position along one axis, which is negative where the padding is zeros, and its weight.
struct Tap {
  Scalar position, weight;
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

  [[nodiscard]] int64_t tapsPerAxis() const {
    if (mode == "nearest")
      return 1;
    return mode.ends_with("linear") ? 2 : 4;
  }

  [[nodiscard]] Tap tapAt(X coordinate, int64_t number, const Dim &size) const {
    Scalar position =
        alignsCorners ? (coordinate + 1) * 0.5 * (size - 1) : ((coordinate + 1) * size - 1) * 0.5;
    auto [whole, weight] = neighbours(position)[number];
    if (padding == "reflection")
      whole = reflected(whole, size);
    // NaN fails the comparison. The second clamp is for sizes that a float cannot hold exactly.
    Scalar inside = select(whole > 0, minimum(whole, size - 1), 0);
    DType type = size.bounds().max <= INT32_MAX / 2 ? DType::I32 : DType::I64;
    Scalar subscript = minimum(inside.to(type), size - 1);
    return {padding == "zeros" ? select(equal(inside, whole), subscript, -1) : subscript, weight};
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

  // Taps are the same for every channel, so they are worked out first, into tables.
  int64_t taps = sampling.tapsPerAxis();
  Integers loops = axisRange(1, x.rank());
  loops.front() = 0;
  SmallVector<Operand, 0> positions, weights;
  for (int64_t axis = 0; axis < axes; ++axis) {
    // A grid lists the innermost axis first.
    Tensor coordinates = node.reshape(node.sliceAxis(grid, axes + 1, axes - 1 - axis, 1),
                                      Shape(ArrayRef(grid.shape).drop_back()));
    for (int64_t number = 0; number < taps; ++number) {
      auto tap = [&](X coordinate) {
        return sampling.tapAt(coordinate, number, x.shape[axis + 2]);
      };
      positions.emplace_back(node.map(coordinates, [&](X e) { return tap(e).position; }), loops);
      if (!picks)
        weights.emplace_back(node.map(coordinates, [&](X e) { return tap(e).weight.to(x.type); }),
                             loops);
    }
  }
  size_t firstWeight = positions.size();
  positions.append(weights);
  return node.compute(shape, positions, [&](Scalars e) {
    std::function<Scalar(Scalars, X)> sample = [&](Scalars source, X isInside) {
      int64_t axis = std::ssize(source) - 2;
      if (axis == axes)
        return select(isInside, node.load(x, source), 0);
      std::optional<Scalar> sum;
      for (int64_t i : llvm::seq(axis * taps, (axis + 1) * taps)) {
        SmallVector<Scalar> next(source);
        next.push_back(maximum(e[i], 0).to(DType::Index));
        Scalar term = sample(next, isInside & (e[i] >= 0));
        term = picks ? term : term * e[firstWeight + i];
        sum = sum ? *sum + term : term;
      }
      return *sum;
    };
    return sample(node.indices(0, 2), node.scalar(DType::Bool, 1));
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
