// Resize and Upsample. Each axis has a table of source indices, and of weights if it interpolates.
// A table is a constant for fixed sizes, and is computed on each run for symbolic ones.
#include "import/build/Limits.h"
#include "import/build/Rooms.h"
#include "import/build/SizeArithmetic.h"
#include "import/onnx/DataSizes.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;

/// An interpolation with up to this many taps is written out, not looped over.
constexpr int64_t kMaxUnrolledTaps = 4;

struct Axis {
  int64_t number;
  Dim from, to;
  /// Null where the scale is `to / from`.
  std::optional<float> scale;
  /// Where the region to crop starts and ends in `roi`.
  std::optional<std::pair<int64_t, int64_t>> region;
  /// For a scale that only a run knows: a tensor of that one number.
  std::optional<Tensor> givenScale;
};

class Resizer {
public:
  Resizer(Node &node, bool isLegacy) : node(node), x(node.input(0)), isLegacy(isLegacy) {
    mode = node.choice("mode", {"nearest", "linear", "cubic"});
    if (isLegacy)
      return;
    transform =
        node.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    rounding =
        node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    cubicCoefficient = node.real("cubic_coeff_a", -0.75);
    excludesOutside = node.flag("exclude_outside");
    antialiases = node.flag("antialias");
    extrapolation = node.real("extrapolation_value", 0);
  }

  Tensor run() {
    SmallVector<Axis, 2> axes = readAxes();
    Shape shape = x.shape;
    for (const Axis &axis : axes)
      shape[axis.number] = axis.to;
    tensorType(x.type, shape, node.context());
    if (product(shape).constant() == 0)
      return node.nothing(x.type, shape);
    require(!x.isEmpty(), "cannot resize an empty tensor");
    llvm::erase_if(axes, [&](const Axis &axis) {
      return axis.from == axis.to && axis.scale.value_or(1) == 1 && !axis.region;
    });
    if (axes.empty())
      return x;
    Tensor result = mode == "nearest" ? pickNearest(axes, shape) : interpolate(axes);
    return crops() ? extrapolate(result, axes) : result;
  }

private:
  [[nodiscard]] bool crops() const { return transform == "tf_crop_and_resize"; }
  bool isGiven(int64_t i) { return node.hasInput(i) && !node.input(i).isEmpty(); }

  SmallVector<Axis, 2> readAxes() {
    SmallVector<Axis, 2> axes;
    for (int64_t number : normalizeAxes(node.integers("axes", axisRange(0, x.rank())), x.rank()))
      axes.push_back({number, x.shape[number]});
    if (isLegacy) {
      if (node.has("scales"))
        applyScales(axes, node.reals("scales"));
      else
        applyScalesInput(axes, 1);
      return axes;
    }
    bool hasRegion = isGiven(1);
    bool hasScales = isGiven(2);
    require(hasScales != isGiven(3), "it needs either scales or sizes");
    StringRef policy =
        node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (hasScales)
      applyScalesInput(axes, 2);
    else
      applySizes(axes, sizesFromValues(node, node.input(3), 3), policy);
    if (crops() && hasRegion) {
      require(!hasScales, "cropping is supported with sizes, not with scales");
      node.floatInput(1);
      Dim count = node.inputOfRank(1, 1, 1).size();
      require(count == 2 * std::ssize(axes), "roi has {0} values for {1} axes", count, axes.size());
      std::optional<SmallVector<double>> known = node.knownReals(node.input(1));
      for (auto [i, axis] : llvm::enumerate(axes))
        if (!known || (*known)[i] != 0 || (*known)[i + axes.size()] != 1)
          axis.region = {i, i + axes.size()};
    }
    return axes;
  }

  void applyScalesInput(MutableArrayRef<Axis> axes, int64_t i) {
    const Tensor &scales = node.input(i);
    if (std::optional<SmallVector<double>> known = node.knownReals(scales))
      return applyScales(axes, *known);
    if (antialiases || scales.type != DType::F32 || scales.size().constant() != std::ssize(axes))
      node.refuseUnknown(i);
    for (const Tensor &piece : piecesOf(node, scales)) {
      MutableArrayRef<Axis> own = axes.take_front(*piece.size().constant());
      axes = axes.drop_front(own.size());
      if (std::optional<SmallVector<double>> known = node.knownReals(piece)) {
        applyScales(own, *known);
        continue;
      }
      for (int64_t k = 0; k < std::ssize(own); ++k) {
        Axis &axis = own[k];
        axis.givenScale = node.sliceAxis(piece, 0, k, 1);
        Scalar size = floor(node.load(piece, {k}) * axis.from);
        axis.to = sizeOfValue(node, minimum(size, kMaxElements).to(DType::I64), piece);
      }
    }
  }

  void applyScales(MutableArrayRef<Axis> axes, ArrayRef<double> scales) {
    require(scales.size() == axes.size(), "scales has {0} values for {1} axes", scales.size(),
            axes.size());
    for (auto [axis, scale] : llvm::zip(axes, scales)) {
      require(scale > 0 && scale <= kMaxWindowValue, "scale {0} is out of range", scale);
      axis.scale = scale;
      std::optional<Dim> size = scaledSize(axis.from, *axis.scale);
      // Where the product rounds irregularly, no formula gives the size.
      axis.to =
          size ? *size
               : sizeOfValue(node, (node.scalar(DType::F32, axis.from) * scale).to(DType::I64), {});
    }
  }

  static void applySizes(MutableArrayRef<Axis> axes, const Shape &sizes, StringRef policy) {
    require(sizes.size() == axes.size(), "sizes has {0} values for {1} axes", sizes.size(),
            axes.size());
    for (auto [axis, size] : llvm::zip(axes, sizes))
      axis.to = size;
    if (policy == "stretch" || axes.empty())
      return;
    auto real = [](const Dim &size) {
      return static_cast<double>(fixedSize(size, "a size whose aspect ratio is kept"));
    };
    SmallVector<double> ratios = llvm::map_to_vector(
        axes, [&](const Axis &axis) { return real(axis.to) / std::max(real(axis.from), 1.0); });
    double ratio = policy == "not_larger" ? std::ranges::min(ratios) : std::ranges::max(ratios);
    require(ratio > 0 && ratio <= kMaxWindowValue, "sizes {0} are out of range", sizes);
    for (Axis &axis : axes) {
      axis.scale = ratio;
      axis.to = std::llround(ratio * real(axis.from));
    }
  }

  Scalar real(X literal) { return node.scalar(DType::F64, literal); }

  Scalar scaleOf(const Axis &axis) {
    return axis.scale ? real(*axis.scale) : node.load(*axis.givenScale, {0}).to(DType::F64);
  }

  /// Exact for a ratio of sizes, so that ties fall where the specification puts them. A given scale
  /// is itself rounded, and rounding the quotient to f32 undoes that: 3 / 0.6f is 5.
  Scalar unscale(const Axis &axis, X position) {
    if (axis.scale || axis.givenScale)
      return (position / scaleOf(axis)).to(DType::F32).to(DType::F64);
    return position * axis.from / axis.to;
  }

  /// Where output position `index` lies in the input.
  Scalar coordinate(const Axis &axis, X index) {
    Scalar i = index.to(DType::F64);
    Scalar isSingle = real(axis.to) <= 1;
    if (transform == "asymmetric")
      return unscale(axis, i);
    if (transform == "align_corners" || crops()) {
      Scalar last = real(axis.from - 1);
      Scalar steps = maximum(real(axis.to - 1), 1);
      if (!crops())
        return i * last / steps;
      auto fraction = [&](int64_t at) { return node.load(node.input(1), {at}).to(DType::F64); };
      Scalar start = axis.region ? fraction(axis.region->first) : real(0);
      Scalar end = axis.region ? fraction(axis.region->second) : real(1);
      return select(isSingle, last * ((start + end) / 2),
                    i * (end - start) * last / steps + last * start);
    }
    Scalar centre = unscale(axis, i + 0.5);
    if (transform == "tf_half_pixel_for_nn")
      return centre;
    if (transform == "pytorch_half_pixel")
      return select(isSingle, 0, centre - 0.5);
    if (transform == "half_pixel_symmetric")
      centre = centre + (real(axis.from) - unscale(axis, real(axis.to))) * 0.5;
    return centre - 0.5;
  }

  static Scalar clampedIndex(const Axis &axis, X position) {
    return select(position > 0, minimum(position, axis.from - 1), 0).to(DType::I32);
  }

  Tensor table(const Shape &shape, Builder::Body body) {
    return node.folded(node.generate(shape, body));
  }

  Scalar nearestPosition(const Axis &axis, X position) {
    if (isLegacy && axis.givenScale)
      return select(scaleOf(axis) < 1, ceil(position), floor(position));
    if (isLegacy)
      return *axis.scale < 1 ? ceil(position) : floor(position);
    if (rounding == "round_prefer_floor")
      return ceil(position - 0.5);
    if (rounding == "round_prefer_ceil")
      return floor(position + 0.5);
    return rounding == "floor" ? floor(position) : ceil(position);
  }

  Tensor pickNearest(ArrayRef<Axis> axes, const Shape &shape) {
    SmallVector<Operand, 2> tables;
    for (const Axis &axis : axes) {
      Tensor sources = table({axis.to}, [&](Scalars i) {
        return clampedIndex(axis, nearestPosition(axis, coordinate(axis, i[0])));
      });
      tables.push_back({sources, {axis.number}});
    }
    return node.compute(shape, tables, [&](Scalars picked) {
      SmallVector<Scalar> source = node.indices(0, x.rank());
      for (auto [axis, index] : llvm::zip(axes, picked))
        source[axis.number] = index.to(DType::Index);
      return node.load(x, source);
    });
  }

  /// The weight of a tap at a distance that is not negative.
  [[nodiscard]] Scalar filter(X d) const {
    return mode == "linear" ? maximum(1 - d, 0) : cubicWeight(d, cubicCoefficient);
  }

  /// The least factor by which antialiasing narrows distances, which widens the filter.
  [[nodiscard]] double leastNarrowing(const Axis &axis) const {
    if (!antialiases || alwaysAtMost(axis.from, axis.to))
      return 1;
    double ratio = static_cast<double>(std::max<int64_t>(axis.to.bounds().min, 1)) /
                   static_cast<double>(axis.from.bounds().max);
    return std::min(axis.scale ? *axis.scale : ratio, 1.0);
  }

  Tensor interpolateAxis(const Tensor &input, const Axis &axis) {
    double narrow = leastNarrowing(axis);
    bool narrowingVaries = narrow < 1 && !axis.scale && !allFixed({axis.from, axis.to});
    double reach = std::ceil((mode == "linear" ? 1 : 2) / narrow);
    require(reach <= kMaxWindowValue, "the antialiasing filter is above the limit of {0} taps",
            2 * kMaxWindowValue);
    auto half = static_cast<int64_t>(reach);
    Shape taps{axis.to, 2 * half};
    auto position = [&](Scalars i) {
      return floor(coordinate(axis, i[0])) + (i[1].to(DType::F64) + (1 - half));
    };
    Tensor sources = table(taps, [&](Scalars i) { return clampedIndex(axis, position(i)); });
    Tensor weights = node.generate(taps, [&](Scalars i) {
      Scalar p = position(i);
      Scalar factor = narrowingVaries ? minimum(real(axis.to) / axis.from, 1) : narrow;
      Scalar weight = filter(abs(p - coordinate(axis, i[0])) * factor);
      if (excludesOutside)
        weight = select((p >= 0) & (p < axis.from), weight, 0);
      return weight.to(input.type);
    });
    if (excludesOutside || narrow < 1) {
      Tensor sums = node.accumulate(taps, 1, {weights}, node.scalar(input.type, 0),
                                    [](X sum, Scalars e) { return sum + e[0]; });
      weights = node.compute(taps, {weights, {sums, {0}}},
                             [](Scalars e) { return e[0] / select(equal(e[1], 0), 1, e[1]); });
    }
    weights = node.folded(weights);

    auto term = [&](X tap) {
      SmallVector<Scalar> source = node.indices(0, input.rank());
      Scalar i = source[axis.number];
      source[axis.number] = node.load(sources, {i, tap}).to(DType::Index);
      return node.load(input, source) * node.load(weights, {i, tap});
    };
    Shape loops = input.shape;
    loops[axis.number] = axis.to;
    if (2 * half > kMaxUnrolledTaps) {
      loops.push_back(2 * half);
      return node.accumulate(loops, input.rank(), {}, node.scalar(input.type, 0),
                             [&](X sum, Scalars) { return sum + term(node.index(input.rank())); });
    }
    return node.generate(loops, [&](Scalars) {
      Scalar sum = term(0);
      for (int64_t tap = 1; tap < 2 * half; ++tap)
        sum = sum + term(tap);
      return sum;
    });
  }

  Tensor interpolate(ArrayRef<Axis> axes) {
    require(isFloat(x.type) || (isInteger(x.type) && bitsOf(x.type) <= 32),
            "cannot interpolate {0}", x.type);
    Tensor result = isFloat(x.type) ? x : node.cast(x, DType::F64);
    // The last axis is read element by element, so it goes where the tensor is smallest.
    auto goesFirst = [&](const Axis &axis) {
      return axis.number + 1 < x.rank() && alwaysAtMost(axis.to + 1, axis.from);
    };
    for (bool first : {true, false})
      for (const Axis &axis : llvm::reverse(axes))
        if (goesFirst(axis) == first)
          result = interpolateAxis(result, axis);
    if (isFloat(x.type))
      return result;
    return node.map(result, [&](X e) {
      Scalar low = lowest(node, x.type).to(DType::F64);
      return clamp(roundEven(e), low, highest(node, x.type).to(DType::F64)).to(x.type);
    });
  }

  /// Replaces what the crop takes from outside the input.
  Tensor extrapolate(const Tensor &resized, ArrayRef<Axis> axes) {
    return node.map(resized, [&](Scalar e) {
      for (const Axis &axis : axes) {
        Scalar position = coordinate(axis, node.index(axis.number)).to(DType::F32);
        e = select((position >= 0) & (position <= axis.from - 1), e, extrapolation);
      }
      return e;
    });
  }

  Node &node;
  const Tensor &x;
  /// Upsample, or Resize at opset 10.
  bool isLegacy;
  StringRef mode, transform = "asymmetric", rounding;
  float cubicCoefficient = -0.75;
  float extrapolation = 0;
  bool excludesOutside = false;
  bool antialiases = false;
};

} // namespace

Scalar cubicWeight(X d, double a) {
  return select(d <= 1, (d * (a + 2) - (a + 3)) * d * d + 1,
                select(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0));
}

void addResizeOperators(OperatorTable &table) {
  table["Resize"] = [](Node &node) { return Resizer(node, node.opset() < 11).run(); };
  table["Upsample"] = [](Node &node) { return Resizer(node, true).run(); };
}

} // namespace ferrule::importer
