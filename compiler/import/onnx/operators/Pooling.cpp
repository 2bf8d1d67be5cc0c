// Maximum, average and Lp pooling, and local response normalisation.
#include "import/build/Limits.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"
#include "import/onnx/operators/Window.h"
#include "ir/NN.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

Window poolWindow(Node &node, const Tensor &x) {
  return Window::read(node, x, node.integers("kernel_shape"), node.flag("ceil_mode"));
}

/// Folds `step` over the taps of each window that lie inside the input. It is given the
/// accumulator, the element and the element's subscripts.
Tensor foldWindows(Builder &b, const Tensor &x, const Window &window, ArrayRef<Operand> operands,
                   const Scalar &initial,
                   function_ref<Scalar(Scalar, Scalar, Scalars, Scalars)> step) {
  Shape loops = window.outputShape(x.shape[0], x.shape[1]);
  llvm::append_range(loops, window.kernel);
  int64_t count = std::ssize(loops);
  return b.accumulate(
      loops, axisRange(x.rank(), count), operands, initial,
      [&](const Scalar &so, Scalars elements) {
        Window::Tap tap = window.locate(b.indices(2, x.rank()), b.indices(x.rank(), count));
        SmallVector<Scalar> source = b.indices(0, 2);
        source.append(tap.position);
        return select(tap.isInside, step(so, b.load(x, source), source, elements), so);
      });
}

/// An `nn.pool` of one or two spatial axes; without a window, of the whole image.
Tensor buildPool(Builder &b, nn::PoolKind kind, const Tensor &x, const Shape &shape,
                 const Window *window) {
  if (product(shape).constant() == 0)
    return b.nothing(x.type, shape);
  Value input = b.valueOf(b.reshape(x, planarShape(x.shape)));
  auto op = nn::PoolOp::create(b.ir(), b.loc(), input, b.empty(x.type, planarShape(shape)), kind,
                               nn::Layout::NCHW);
  op.setInputUnsigned(isUnsigned(x.type));
  if (window) {
    Window planar = window->planar();
    op.setWindow(planar.kernel);
    op.setStrides(planar.strides);
    op.setDilations(planar.dilations);
    op.setPads(planar.planarPads());
  }
  return {x.type, planarShape(shape), op.getResult()};
}

/// The part of `window` along `count` axes from `first`.
Window alongAxes(const Window &window, int64_t first, int64_t count) {
  auto part = [&](const auto &list) {
    return std::decay_t<decltype(list)>(ArrayRef(list).slice(first, count));
  };
  return {part(window.kernel),         part(window.strides), part(window.dilations),
          part(window.inputDilations), part(window.before),  part(window.after),
          part(window.input),          part(window.output)};
}

Tensor pool(Builder &b, nn::PoolKind kind, const Tensor &x, const Window &window);

/// A window is separable. Each slice along the first spatial axis is pooled as an image of its
/// own, and then the slices are combined. These reshapes suit channels that lie first or last.
Tensor poolVolume(Builder &b, nn::PoolKind kind, const Tensor &x, const Window &window) {
  const Dim &batch = x.shape[0], &channels = x.shape[1], &depth = x.shape[2];
  Window inner = alongAxes(window, 1, window.rank() - 1);
  Integers swapped = axisRange(0, x.rank());
  std::swap(swapped[1], swapped[2]);
  Shape slices{batch * depth, channels};
  slices.append(inner.input);
  Shape pooled{batch, depth, channels};
  pooled.append(inner.output);
  Tensor stack = pool(b, kind, b.reshape(b.transpose(x, swapped), slices), inner);
  Dim pixels = product(inner.output);
  stack =
      b.reshape(b.transpose(b.reshape(stack, pooled), swapped), {batch, channels, depth, pixels});
  Window outer = alongAxes(window, 0, 1);
  for (Integers *list : {&outer.kernel, &outer.strides, &outer.dilations, &outer.inputDilations})
    list->push_back(1);
  for (auto [list, size] : {std::pair{&outer.before, Dim(0)},
                            {&outer.after, Dim(0)},
                            {&outer.input, pixels},
                            {&outer.output, pixels}})
    list->push_back(size);
  return b.reshape(pool(b, kind, stack, outer), window.outputShape(batch, channels));
}

/// The result has a height of 1 added where `nn.pool` needs it.
Tensor pool(Builder &b, nn::PoolKind kind, const Tensor &x, const Window &window) {
  if (window.rank() > 2)
    return poolVolume(b, kind, x, window);
  if (window.hasFixedPads())
    return buildPool(b, kind, x, window.outputShape(x.shape[0], x.shape[1]), &window);
  // Padding that follows from an open size is copied in.
  Shape before(2), after(2);
  before.append(window.before);
  after.append(window.after);
  Window unpadded = window;
  unpadded.before = unpadded.after = Shape(window.rank());
  Scalar neutral = kind == nn::PoolKind::Max ? lowest(b, x.type) : b.scalar(x.type, 0);
  return pool(b, kind, b.pad(x, before, after, neutral), unpadded);
}

/// For each window, the offset in the whole input of its first maximum.
Tensor indicesOfMaxima(Builder &b, const Tensor &x, const Window &window, const Tensor &maxima,
                       bool isColumnMajor) {
  Integers order = axisRange(0, x.rank());
  if (isColumnMajor)
    std::reverse(order.begin() + 2, order.end());
  return foldWindows(b, x, window, {{maxima, axisRange(0, x.rank())}}, b.scalar(DType::I64, -1),
                     [&](const Scalar &found, const Scalar &element, Scalars source, Scalars most) {
                       Scalar offset = b.scalar(DType::Index, 0);
                       for (int64_t axis : order)
                         offset = offset * x.shape[axis] + source[axis];
                       Scalar isMost = equal(element, most[0]) | differ(element, element);
                       return select(isMost & (found < 0), offset.to(DType::I64), found);
                     });
}

Tensor importMaxPool(Node &node) {
  const Tensor &x = node.input(0);
  require(isFloat(x.type) || x.type == DType::I8 || x.type == DType::U8,
          "the input must hold floats or 8-bit integers, not {0}", x.type);
  Window window = poolWindow(node, x);
  Tensor maxima = node.reshape(pool(node, nn::PoolKind::Max, x, window),
                               window.outputShape(x.shape[0], x.shape[1]));
  bool isColumnMajor = node.flag("storage_order");
  if (node.needsOutput(1))
    node.setOutput(1, indicesOfMaxima(node, x, window, maxima, isColumnMajor));
  return maxima;
}

/// The range of input positions along one axis that count towards an average: the input, and maybe
/// its declared padding, but never the overhang of `ceil_mode`.
std::pair<Dim, Dim> countedRange(const Window &window, int64_t axis, bool countsPadding) {
  if (countsPadding)
    return {0 - window.before[axis], window.input[axis] + window.after[axis]};
  return {0, window.input[axis]};
}

bool countsEveryTap(const Window &window, int64_t axis, bool countsPadding) {
  auto [low, high] = countedRange(window, axis, countsPadding);
  Dim lastStart = (window.output[axis] - 1) * window.strides[axis] - window.before[axis];
  return alwaysAtMost(low, 0 - window.before[axis]) &&
         alwaysAtMost(lastStart + window.reach(axis), high);
}

/// How many taps count for the window at `position` along one axis.
Scalar countedTaps(const Window &window, int64_t axis, bool countsPadding, const Scalar &position) {
  auto [low, high] = countedRange(window, axis, countsPadding);
  Scalar start = position * window.strides[axis] - window.before[axis];
  auto tapsBelow = [&](const Dim &limit) {
    int64_t dilation = window.dilations[axis];
    return minimum((maximum(limit - start, 0) + (dilation - 1)) / dilation, window.kernel[axis]);
  };
  Scalar first = tapsBelow(low);
  return tapsBelow(high) - first;
}

/// The reciprocal of each window's count, with a shape that broadcasts over the output.
Tensor reciprocalCounts(Builder &b, DType type, const Window &window, bool countsPadding) {
  Shape shape = window.output;
  for (int64_t axis = 0; axis < window.rank(); ++axis)
    if (countsEveryTap(window, axis, countsPadding))
      shape[axis] = 1;
  Tensor table = b.generate(shape, [&](Scalars i) {
    Scalar count = b.scalar(type, 1);
    for (int64_t axis = 0; axis < window.rank(); ++axis)
      count = count * (countsEveryTap(window, axis, countsPadding)
                           ? Scalar(window.kernel[axis])
                           : countedTaps(window, axis, countsPadding, i[axis]).to(type));
    return 1 / maximum(count, 1);
  });
  return b.folded(table);
}

Integers spatialAxes(const Tensor &x) {
  require(x.rank() >= 3, "the input has shape {0}, but needs rank 3 or more", x.shape);
  return axisRange(2, x.rank());
}

bool isImage(const Tensor &x) { return x.rank() <= 4 && isFloat(x.type) && !x.isEmpty(); }

/// `root(sum(|x|^p))`, where `sum` pools.
Tensor lpNorm(Node &node, const Tensor &x, function_ref<Tensor(const Tensor &)> sum) {
  int64_t p = node.integer("p", 2);
  require(p >= 1, "p is {0}, but must be positive", p);
  Tensor powers = node.map(x, [&](const Scalar &e) { return p == 2 ? e * e : pow(abs(e), p); });
  return node.map(sum(powers), [&](const Scalar &e) {
    return p == 2 ? sqrt(e) : pow(e, 1 / static_cast<double>(p));
  });
}

Tensor importLpPool(Node &node) {
  const Tensor &x = node.floatInput(0);
  Window window = poolWindow(node, x);
  Tensor norms =
      lpNorm(node, x, [&](const Tensor &t) { return pool(node, nn::PoolKind::Sum, t, window); });
  return node.reshape(norms, window.outputShape(x.shape[0], x.shape[1]));
}

Tensor importGlobalLpPool(Node &node) {
  const Tensor &x = node.floatInput(0);
  Integers axes = spatialAxes(x);
  Tensor norms = lpNorm(node, x, [&](const Tensor &t) { return reduceSum(node, t, axes); });
  return node.reshape(norms, withUnitAxes(x.shape, axes));
}

Tensor importLrn(Node &node) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 3);
  int64_t size = node.integer("size");
  require(size >= 1 && size <= kMaxWindowValue, "size {0} is outside 1..{1}", size,
          kMaxWindowValue);
  Shape loops = x.shape;
  loops.push_back(size);
  Tensor squares = node.accumulate(
      loops, {x.rank()}, {}, node.scalar(x.type, 0), [&](const Scalar &sum, Scalars) {
        SmallVector<Scalar> source = node.indices(0, x.rank());
        Scalar channel = source[1] + node.index(x.rank()) - (size - 1) / 2;
        source[1] = clamp(channel, 0, x.shape[1] - 1);
        Scalar element = node.load(x, source);
        return select(equal(source[1], channel), sum + element * element, sum);
      });
  double scale = node.real("alpha", 1e-4F) / static_cast<double>(size);
  return node.map({x, squares}, [&](Scalars e) {
    return e[0] / pow(e[1] * scale + node.real("bias", 1), node.real("beta", 0.75));
  });
}

} // namespace

Tensor averagePool(Node &node, const Tensor &x) {
  Window window = poolWindow(node, x);
  Tensor sums = pool(node, nn::PoolKind::Sum, x, window);
  Tensor factors = reciprocalCounts(node, x.type, window, node.flag("count_include_pad"));
  Tensor means = node.map({sums, factors}, [](Scalars e) { return e[0] * e[1]; });
  return node.reshape(means, window.outputShape(x.shape[0], x.shape[1]));
}

Tensor globalAveragePool(Builder &b, const Tensor &x) {
  Integers axes = spatialAxes(x);
  Shape shape = withUnitAxes(x.shape, axes);
  if (!isImage(x))
    return b.reshape(reduceMean(b, x, axes), shape);
  Tensor means = b.map(buildPool(b, nn::PoolKind::Sum, x, shape, nullptr), [&](const Scalar &sum) {
    return sum * (1 / b.scalar(x.type, countAlong(x.shape, axes)));
  });
  return b.reshape(means, shape);
}

Tensor globalMaxPool(Builder &b, const Tensor &x) {
  Integers axes = spatialAxes(x);
  Shape shape = withUnitAxes(x.shape, axes);
  return b.reshape(isImage(x) ? buildPool(b, nn::PoolKind::Max, x, shape, nullptr)
                              : reduceMax(b, x, axes),
                   shape);
}

void addPoolingOperators(OperatorTable &table) {
  table["MaxPool"] = importMaxPool;
  table["AveragePool"] = [](Node &node) { return averagePool(node, node.floatInput(0)); };
  table["LpPool"] = importLpPool;
  table["GlobalMaxPool"] = [](Node &node) { return globalMaxPool(node, node.floatInput(0)); };
  table["GlobalAveragePool"] = [](Node &node) {
    return globalAveragePool(node, node.floatInput(0));
  };
  table["GlobalLpPool"] = importGlobalLpPool;
  table["LRN"] = importLrn;
}

} // namespace ferrule::importer
