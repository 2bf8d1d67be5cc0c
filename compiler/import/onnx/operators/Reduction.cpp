// Operators that combine the elements along some axes.
#include "analysis/Sums.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"

#include <cmath>

using namespace mlir;

namespace ferrule::importer {
namespace {

using X = const Scalar &;
using Axes = ArrayRef<int64_t>;

Tensor reduce(Builder &b, const Tensor &x, Axes axes, X initial, function_ref<Scalar(X, X)> step) {
  return b.accumulate(x.shape, axes, {x}, initial.as(b, x.type),
                      [&](X so, Scalars e) { return step(so, e[0]); });
}

/// Applies a function of floats; to integers, by way of f64.
Tensor mapReal(Builder &b, const Tensor &x, Scalar (*function)(X)) {
  return b.map(x, [&](X e) {
    return isFloat(x.type) ? function(e) : function(e.to(DType::F64)).to(x.type);
  });
}

Tensor sumOfSquares(Builder &b, const Tensor &x, Axes axes) {
  return reduce(b, x, axes, 0, [](X sum, X e) { return sum + e * e; });
}

Tensor sumOfShiftedExps(Builder &b, const Tensor &x, const Tensor &shift, Axes axes) {
  return b.accumulate(x.shape, axes, {x, alongKeptAxes(shift, axes)}, b.scalar(x.type, 0),
                      [](X sum, Scalars e) { return sum + exp(e[0] - e[1]); });
}

Tensor logSumExp(Builder &b, const Tensor &input, Axes axes) {
  Tensor x = isFloat(input.type) ? input : b.cast(input, DType::F64);
  // Subtracting an infinite maximum would give NaN.
  Tensor shift = b.map(reduceMax(b, x, axes), [](X e) { return select(abs(e) < INFINITY, e, 0); });
  return b.map({sumOfShiftedExps(b, x, shift, axes), shift},
               [&](Scalars e) { return (log(e[0]) + e[1]).to(input.type); });
}

struct Reduction {
  StringLiteral name;
  Tensor (*reduce)(Builder &, const Tensor &, Axes);
  /// The same over the height and width of an image, where `nn.pool` can do it.
  Tensor (*pool)(Builder &, const Tensor &) = nullptr;
  /// The opset that made `axes` an input.
  int64_t axesInputSince = 18;
};

constexpr Reduction kReductions[] = {
    {"ReduceL1",
     [](Builder &b, const Tensor &x, Axes axes) {
       return reduce(b, x, axes, 0, [](X sum, X e) { return sum + abs(e); });
     }},
    {"ReduceL2", [](Builder &b, const Tensor &x,
                    Axes axes) { return mapReal(b, sumOfSquares(b, x, axes), sqrt); }},
    {"ReduceLogSum",
     [](Builder &b, const Tensor &x, Axes axes) { return mapReal(b, reduceSum(b, x, axes), log); }},
    {"ReduceLogSumExp", logSumExp},
    {"ReduceMax", reduceMax, globalMaxPool},
    {"ReduceMean", reduceMean, globalAveragePool},
    {"ReduceMin", [](Builder &b, const Tensor &x,
                     Axes axes) { return reduce(b, x, axes, highest(b, x.type), minimum); }},
    {"ReduceProd",
     [](Builder &b, const Tensor &x, Axes axes) {
       DType wide = accumulatorFor(x.type, countAlong(x.shape, axes));
       return b.cast(b.accumulate(x.shape, axes, {x}, b.scalar(wide, 1),
                                  [&](X so, Scalars e) { return so * e[0].to(wide); }),
                     x.type);
     }},
    {"ReduceSum", reduceSum, nullptr, 13},
    {"ReduceSumSquare", sumOfSquares},
};

Tensor importReduction(Node &node, const Reduction &reduction) {
  const Tensor &x = node.input(0);
  Integers axes = normalizeAxes(
      node.movedIntegers("axes", reduction.axesInputSince, 1).value_or(Integers()), x.rank());
  if (!node.flag("noop_with_empty_axes") && axes.empty())
    axes = axisRange(0, x.rank());
  llvm::sort(axes);
  bool keepsAxes = node.flag("keepdims", true);
  if (reduction.pool && x.rank() == 4 && axes == Integers{2, 3}) {
    Tensor pooled = reduction.pool(node, x);
    return keepsAxes ? pooled : node.reshape(pooled, {x.shape[0], x.shape[1]});
  }
  Tensor result = reduction.reduce(node, x, axes);
  return keepsAxes ? node.reshape(result, withUnitAxes(x.shape, axes)) : result;
}

/// The first or last index along `axis` of the greatest or least element. NaN counts as either.
Tensor indexOfExtreme(Builder &b, const Tensor &x, int64_t axis, bool isMax, bool takesLast) {
  require(mustBeAtMost(1, x.shape[axis]), "axis {0} of shape {1} is empty", axis, x.shape);
  Tensor extreme = isMax ? reduceMax(b, x, axis) : reduce(b, x, axis, highest(b, x.type), minimum);
  // 32 bits suit a vector's lanes.
  DType type = x.shape[axis].bounds().max <= INT32_MAX ? DType::I32 : DType::I64;
  auto none = [&] { return takesLast ? b.scalar(type, 0) : highest(b, type); };
  Tensor found = b.accumulate(
      x.shape, axis, {x, alongKeptAxes(extreme, axis)}, none(), [&](X sofar, Scalars e) {
        Scalar isExtreme = equal(e[0], e[1]) | differ(e[0], e[0]);
        Scalar i = b.index(axis).to(type);
        Scalar candidate = select(isExtreme, i, none());
        return takesLast ? maximum(sofar, candidate) : minimum(sofar, candidate);
      });
  return b.cast(found, DType::I64);
}

Tensor importArgExtreme(Node &node, bool isMax) {
  const Tensor &x = node.input(0);
  int64_t axis = normalizeAxis(node.integer("axis", 0), x.rank());
  Tensor found = indexOfExtreme(node, x, axis, isMax, node.flag("select_last_index"));
  return node.flag("keepdims", true) ? node.reshape(found, withUnitAxes(x.shape, axis)) : found;
}

/// Before opset 13, the softmax family flattens everything from `axis` on.
Integers softmaxAxes(Node &node) {
  int64_t rank = node.floatInput(0).rank();
  bool flattens = node.opset() < 13;
  int64_t axis = normalizeAxis(node.integer("axis", flattens ? 1 : -1), rank);
  return axisRange(axis, flattens ? rank : axis + 1);
}

Tensor importHardmax(Node &node) {
  const Tensor &x = node.input(0);
  Integers axes = softmaxAxes(node);
  if (x.isEmpty())
    return x;
  int64_t axis = axes.front();
  Shape merged(ArrayRef(x.shape).take_front(axis));
  merged.push_back(countAlong(x.shape, axes));
  llvm::append_range(merged, llvm::drop_begin(x.shape, axes.back() + 1));
  Tensor found = indexOfExtreme(node, node.reshape(x, merged), axis, true, false);
  Tensor marks = node.compute(merged, {alongKeptAxes(found, axis)}, [&](Scalars e) {
    return equal(node.index(axis).to(DType::I64), e[0]).to(x.type);
  });
  return node.reshape(marks, x.shape);
}

} // namespace

Operand alongKeptAxes(const Tensor &reduced, Axes axes) {
  Integers kept = axisRange(0, reduced.rank() + std::ssize(axes));
  llvm::erase_if(kept, [&](int64_t axis) { return llvm::is_contained(axes, axis); });
  return {reduced, kept};
}

Shape withUnitAxes(Shape shape, Axes axes) {
  for (int64_t axis : axes)
    shape[axis] = 1;
  return shape;
}

Dim countAlong(const Shape &shape, Axes axes) {
  return product(llvm::map_to_vector(axes, [&](int64_t axis) { return shape[axis]; }));
}

DType accumulatorFor(DType type, const Dim &terms) {
  return type == DType::F32 && terms.bounds().max > kLongestPlainSum ? DType::F64 : type;
}

Tensor reduceSum(Builder &b, const Tensor &x, Axes axes) {
  return reduce(b, x, axes, 0, [](X sum, X e) { return sum + e; });
}

Tensor reduceMax(Builder &b, const Tensor &x, Axes axes) {
  return reduce(b, x, axes, lowest(b, x.type), maximum);
}

Tensor reduceMean(Builder &b, const Tensor &x, Axes axes) {
  DType wide = isFloat(x.type) ? x.type : isUnsigned(x.type) ? DType::U64 : DType::I64;
  return b.map(reduceSum(b, b.cast(x, wide), axes),
               [&](X sum) { return (sum / countAlong(x.shape, axes)).to(x.type); });
}

Tensor softmax(Builder &b, const Tensor &x, Axes axes) {
  Tensor exps = b.compute(x.shape, {x, alongKeptAxes(reduceMax(b, x, axes), axes)},
                          [](Scalars e) { return exp(e[0] - e[1]); });
  Tensor shares = b.map(reduceSum(b, exps, axes), [](X sum) { return 1 / sum; });
  return b.compute(x.shape, {exps, alongKeptAxes(shares, axes)},
                   [](Scalars e) { return e[0] * e[1]; });
}

Tensor logSoftmax(Builder &b, const Tensor &x, Axes axes) {
  Tensor most = reduceMax(b, x, axes);
  // The largest elements give terms of 1. Kept apart, they do not swallow the small ones, on which
  // the logarithm of a probability near 1 rests.
  auto sumOf = [&](function_ref<Scalar(X)> term) {
    return b.accumulate(x.shape, axes, {x, alongKeptAxes(most, axes)}, b.scalar(x.type, 0),
                        [&](X sum, Scalars e) { return sum + term(e[0] - e[1]); });
  };
  Tensor ones = sumOf([&](X d) { return select(equal(d, 0), b.scalar(x.type, 1), 0); });
  Tensor rest = sumOf([](X d) { return select(equal(d, 0), 0, exp(d)); });
  Tensor logSum =
      b.map({ones, rest}, [](Scalars e) { return apply<math::Log1pOp>(e[0] - 1 + e[1]); });
  return b.compute(x.shape, {x, alongKeptAxes(most, axes), alongKeptAxes(logSum, axes)},
                   [](Scalars e) { return e[0] - e[1] - e[2]; });
}

void addReductionOperators(OperatorTable &table) {
  for (const Reduction &reduction : kReductions)
    table[reduction.name.str()] = [&](Node &node) { return importReduction(node, reduction); };
  table["ArgMax"] = [](Node &node) { return importArgExtreme(node, true); };
  table["ArgMin"] = [](Node &node) { return importArgExtreme(node, false); };
  table["Softmax"] = [](Node &node) { return softmax(node, node.input(0), softmaxAxes(node)); };
  table["LogSoftmax"] = [](Node &node) {
    return logSoftmax(node, node.input(0), softmaxAxes(node));
  };
  table["Hardmax"] = importHardmax;
}

} // namespace ferrule::importer
