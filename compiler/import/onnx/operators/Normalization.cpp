// Batch, instance, group, layer, RMS and Lp normalisation.
#include "import/onnx/TypeCodes.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;
using Axes = ArrayRef<int64_t>;

constexpr float kDefaultEpsilon = 1e-5F;

/// Input `i`, which has `count` elements, as the type of input 0.
Tensor listInput(Node &node, int64_t i, const Dim &count) {
  const Tensor &list = node.floatInput(i);
  require(mustEqual(list.shape, Shape{count}), "input {0} has shape {1}, but needs [{2}]", i,
          list.shape, count);
  return node.cast(list, node.floatInput(0).type);
}

/// The mean of each slice of `x` in two parts, and the squared distances from it.
///
/// A mean that is rounded to a float is off by more than the spread of flat data, and dividing by
/// the deviation would make that error the result. `rest` is the mean of what `mean` leaves over.
/// Taking the mean before the squares avoids the cancellation of `E[x^2] - E[x]^2`.
struct Moments {
  Tensor mean, rest, squares;
  /// The operands whose elements `distance` takes.
  SmallVector<Operand, 6> operands;

  Moments(Builder &b, const Tensor &x, Axes axes) : mean(reduceMean(b, x, axes)) {
    operands = {x, alongKeptAxes(mean, axes)};
    Scalar zero = b.scalar(x.type, 0);
    rest = b.map(b.accumulate(x.shape, axes, operands, zero,
                              [](X sum, Scalars e) { return sum + (e[0] - e[1]); }),
                 [&](X sum) { return sum / countAlong(x.shape, axes); });
    operands.push_back(alongKeptAxes(rest, axes));
    squares = b.accumulate(x.shape, axes, operands, zero, [](X sum, Scalars e) {
      Scalar away = distance(e);
      return sum + away * away;
    });
  }

  static Scalar distance(Scalars e) { return e[0] - e[1] - e[2]; }
};

/// `1 / sqrt(squares / count + epsilon)`.
Tensor inverseRoot(Node &node, const Tensor &squares, const Dim &count) {
  return node.map(squares, [&](X sum) {
    return 1 / sqrt(sum / count + node.real("epsilon", kDefaultEpsilon));
  });
}

struct Standardized {
  Tensor result, mean, inverseDeviation;
};

/// Brings `x` to mean 0 and variance 1 over `axes`, then applies a scale and, if given, a bias.
Standardized standardize(Node &node, const Tensor &x, Axes axes, ArrayRef<Operand> affine) {
  Moments moments(node, x, axes);
  Tensor inverse = inverseRoot(node, moments.squares, countAlong(x.shape, axes));
  SmallVector<Operand, 6> operands = moments.operands;
  operands.push_back(alongKeptAxes(inverse, axes));
  llvm::append_range(operands, affine);
  Tensor result = node.compute(x.shape, operands, [](Scalars e) {
    Scalar scaled = Moments::distance(e) * e[3] * e[4];
    return e.size() > 5 ? scaled + e[5] : scaled;
  });
  return {result, moments.mean, inverse};
}

/// The `a` and `b` of `x * a + b`, from the scale, bias, mean and variance.
std::pair<Tensor, Tensor> batchNormFactors(Node &node, ArrayRef<Tensor> p) {
  float epsilon = node.real("epsilon", kDefaultEpsilon);
  auto known = llvm::map_to_vector(p, [&](const Tensor &t) { return node.knownReals(t); });
  if (llvm::is_contained(known, std::nullopt) ||
      !llvm::all_equal({p[0].shape, p[1].shape, p[2].shape, p[3].shape})) {
    Tensor a = node.map({p[0], p[3]}, [&](Scalars e) { return e[0] / sqrt(e[1] + epsilon); });
    return {a, node.map({p[1], p[2], a}, [](Scalars e) { return e[0] - e[1] * e[2]; })};
  }
  SmallVector<double> a, b;
  for (auto [scale, bias, mean, variance] : llvm::zip(*known[0], *known[1], *known[2], *known[3])) {
    a.push_back(scale / std::sqrt(variance + epsilon));
    b.push_back(bias - mean * a.back());
  }
  return {node.realConstant(p[0].type, p[0].shape, a), node.realConstant(p[0].type, p[0].shape, b)};
}

Tensor importBatchNormalization(Node &node) {
  const Tensor &x = node.inputOfRank(0, 1);
  node.ignore({"momentum"});
  require(!node.flag("training_mode") && (node.opset() >= 14 || node.numOutputs() == 1) &&
              (node.opset() >= 7 || node.flag("is_test")),
          "training mode is not supported; export the model after calling eval()");
  // Before opset 9, each element of a sample may have statistics of its own.
  if (!node.flag("spatial", true)) {
    auto [a, b] = batchNormFactors(
        node, {node.floatInput(1), node.floatInput(2), node.floatInput(3), node.floatInput(4)});
    return node.compute(x.shape, {x, a, b}, [](Scalars e) { return e[0] * e[1] + e[2]; });
  }
  int64_t axis = x.rank() > 1 ? 1 : 0;
  SmallVector<Tensor, 4> parameters;
  for (int64_t i = 1; i <= 4; ++i)
    parameters.push_back(listInput(node, i, x.rank() > 1 ? x.shape[1] : 1));
  auto [a, b] = batchNormFactors(node, parameters);
  return node.compute(x.shape, {x, {a, {axis}}, {b, {axis}}},
                      [](Scalars e) { return e[0] * e[1] + e[2]; });
}

Tensor importInstanceNormalization(Node &node) {
  const Tensor &x = node.inputOfRank(0, 3);
  return standardize(node, x, axisRange(2, x.rank()),
                     {{listInput(node, 1, x.shape[1]), {1}}, {listInput(node, 2, x.shape[1]), {1}}})
      .result;
}

Tensor importGroupNormalization(Node &node) {
  const Tensor &x = node.inputOfRank(0, 2);
  node.ignore({"stash_type"});
  int64_t groups = node.integer("num_groups");
  std::optional<Dim> width = groups > 0 ? mustDivide(x.shape[1], groups) : std::nullopt;
  require(width.has_value(), "{0} channels do not divide into {1} groups", x.shape[1], groups);
  Shape grouped = x.shape;
  grouped[1] = *width;
  grouped.insert(grouped.begin() + 1, groups);
  // Before opset 21 there is one scale and one bias for each group, not each channel.
  auto parameter = [&](int64_t i) {
    Shape shape{groups, node.opset() < 21 ? 1 : *width};
    return Operand(node.reshape(listInput(node, i, product(shape)), shape), {1, 2});
  };
  Standardized standardized = standardize(node, node.reshape(x, grouped),
                                          axisRange(2, x.rank() + 1), {parameter(1), parameter(2)});
  return node.reshape(standardized.result, x.shape);
}

Integers trailingAxes(Node &node) {
  int64_t rank = node.floatInput(0).rank();
  return axisRange(normalizeAxis(node.integer("axis", -1), rank), rank);
}

Tensor importLayerNormalization(Node &node) {
  const Tensor &x = node.input(0);
  Integers axes = trailingAxes(node);
  SmallVector<Operand, 2> affine{node.input(1)};
  if (node.hasInput(2))
    affine.push_back(node.input(2));
  Standardized standardized = standardize(node, x, axes, affine);
  auto setStatistic = [&](int64_t i, const Tensor &statistic) {
    if (node.needsOutput(i))
      node.setOutput(
          i, node.reshape(node.cast(statistic, dtypeFromOnnx(node.integer("stash_type", 1))),
                          withUnitAxes(x.shape, axes)));
  };
  node.ignore({"stash_type"});
  setStatistic(1, standardized.mean);
  setStatistic(2, standardized.inverseDeviation);
  return standardized.result;
}

Tensor importRmsNormalization(Node &node) {
  const Tensor &x = node.input(0);
  node.ignore({"stash_type"});
  Integers axes = trailingAxes(node);
  Tensor squares = node.accumulate(x.shape, axes, {x}, node.scalar(x.type, 0),
                                   [](X sum, Scalars e) { return sum + e[0] * e[0]; });
  Tensor inverse = inverseRoot(node, squares, countAlong(x.shape, axes));
  return node.compute(x.shape, {x, alongKeptAxes(inverse, axes), node.floatInput(1)},
                      [](Scalars e) { return (e[0] * e[1]).to(e[2].type()) * e[2]; });
}

Tensor importMeanVarianceNormalization(Node &node) {
  const Tensor &x = node.floatInput(0);
  Integers axes = normalizeAxes(node.integers("axes", Integers{0, 2, 3}), x.rank());
  if (axes.empty())
    axes = axisRange(0, x.rank());
  Moments moments(node, x, axes);
  Tensor deviation = node.map(moments.squares, [&](X sum) {
    return sqrt(sum / countAlong(x.shape, axes)) + node.real("epsilon", 1e-9F);
  });
  moments.operands.push_back(alongKeptAxes(deviation, axes));
  return node.compute(x.shape, moments.operands,
                      [](Scalars e) { return Moments::distance(e) / e[3]; });
}

Tensor importLpNormalization(Node &node) {
  const Tensor &x = node.floatInput(0);
  int64_t axis = normalizeAxis(node.integer("axis", -1), x.rank());
  int64_t p = node.integer("p", 2);
  require(p == 1 || p == 2, "p is {0}, but must be 1 or 2", p);
  Tensor norm = node.accumulate(x.shape, axis, {x}, node.scalar(x.type, 0), [&](X sum, Scalars e) {
    return sum + (p == 1 ? abs(e[0]) : e[0] * e[0]);
  });
  if (p == 2)
    norm = node.map(norm, sqrt);
  return node.compute(x.shape, {x, alongKeptAxes(norm, axis)},
                      [](Scalars e) { return select(equal(e[1], 0), 0, e[0] / e[1]); });
}

} // namespace

void addNormalizationOperators(OperatorTable &table) {
  table["BatchNormalization"] = importBatchNormalization;
  table["GroupNormalization"] = importGroupNormalization;
  table["InstanceNormalization"] = importInstanceNormalization;
  table["LayerNormalization"] = importLayerNormalization;
  table["LpNormalization"] = importLpNormalization;
  table["MeanVarianceNormalization"] = importMeanVarianceNormalization;
  // ONNX Runtime had this operator first, and put its own name for it in the standard domain.
  table["RMSNormalization"] = table["SimplifiedLayerNormalization"] = importRmsNormalization;
}

} // namespace ferrule::importer
