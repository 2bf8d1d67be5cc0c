// Operators whose windows are moved, carried over or put back: DeformConv, CausalConvWithState,
// Col2Im and MaxRoiPool.
#include "import/build/Limits.h"
#include "import/build/Sequential.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"
#include "import/onnx/operators/Window.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// Input 0 as `[batch, channels, taps..., positions...]`: what each tap of each window reads once
/// its offset has moved it.
Tensor deformedPatches(Node &node, const Window &window) {
  const Tensor &x = node.input(0);
  const Tensor &offsets = node.input(2);
  std::optional<Tensor> mask = node.optionalInput(4);
  int64_t rank = window.rank();
  int64_t groups = node.integer("offset_group", 1);
  std::optional<Dim> width = groups > 0 ? x.shape[1].divideExactly(groups) : std::nullopt;
  require(width.has_value(), "{0} channels do not divide into {1} offset groups", x.shape[1],
          groups);
  Shape shape{x.shape[0], x.shape[1]};
  llvm::append_range(shape, window.kernel);
  Dim taps = product(ArrayRef(shape).drop_front(2));
  shape.append(window.output);
  Shape maskShape = window.outputShape(x.shape[0], taps * groups);
  Shape offsetShape = window.outputShape(x.shape[0], taps * groups * rank);
  require(mustEqual(offsets.shape, offsetShape), "the offsets have shape {0}, but need {1}",
          offsets.shape, offsetShape);
  require(!mask || mustEqual(mask->shape, maskShape), "the mask needs shape {0}", maskShape);

  return node.generate(shape, [&](Scalars i) {
    Scalars tap = i.slice(2, rank);
    Scalars position = i.take_back(rank);
    Scalar entry = i[1] / *width;
    for (auto [index, size] : llvm::zip(tap, window.kernel))
      entry = entry * size + index;
    auto read = [&](const Tensor &from, const Scalar &channel) {
      SmallVector<Scalar> source{i[0], channel};
      llvm::append_range(source, position);
      return node.load(from, source);
    };
    SmallVector<Scalar> point;
    for (int64_t axis = 0; axis < rank; ++axis) {
      Scalar plain = position[axis] * window.strides[axis] + tap[axis] * window.dilations[axis] -
                     window.before[axis];
      point.push_back(plain.to(x.type) + read(offsets, entry * rank + axis));
    }
    Scalar sum = node.scalar(x.type, 0);
    for (int64_t corner = 0; corner < 1 << rank; ++corner) {
      SmallVector<Scalar> source{i[0], i[1]};
      Scalar weight = node.scalar(x.type, 1);
      Scalar isInside = node.scalar(DType::Bool, 1);
      for (auto [axis, at, size] : llvm::enumerate(point, window.input)) {
        Scalar pixel = floor(at) + ((corner >> axis) & 1);
        isInside = isInside & (pixel >= 0) & (pixel < size);
        weight = weight * (1 - abs(at - pixel));
        source.push_back(minimum(select(isInside, pixel, 0).to(DType::Index), size - 1));
      }
      sum = select(isInside, sum + weight * node.load(x, source), sum);
    }
    return mask ? sum * read(*mask, entry) : sum;
  });
}

/// A pointwise convolution of the patches, so that the products run on the vector kernels.
Tensor importDeformConv(Node &node) {
  // Interpolation is written out, and doubles with each axis.
  constexpr int64_t kMostSpatialAxes = 4;
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 3, 2 + kMostSpatialAxes);
  const Tensor &weights = node.input(1);
  Window window = Window::read(node, x, kernelOf(node, x, weights));
  int64_t groups = checkedGroups(node, x, weights);
  Dim depth = product(ArrayRef(weights.shape).drop_front());
  Dim positions = product(window.output);
  Tensor patches =
      node.reshape(deformedPatches(node, window), {x.shape[0], depth * groups, positions});
  Window pointwise{{1}, {1}, {1}, {1}, {0}, {0}, {positions}, {positions}};
  Tensor result = convolve(node, patches, node.reshape(weights, {weights.shape[0], depth, 1}),
                           node.optionalInput(3), pointwise, groups);
  return node.reshape(result, window.outputShape(x.shape[0], weights.shape[0]));
}

Tensor importCausalConvWithState(Node &node) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 3, 3);
  const Tensor &weights = node.input(1);
  int64_t taps = kernelOf(node, x, weights).front();
  require(weights.shape[0] == x.shape[1] && weights.shape[1] == 1,
          "weights of shape {0} do not give each of {1} channels one kernel", weights.shape,
          x.shape[1]);
  int64_t dilation = node.integer("dilation", 1);
  require(dilation >= 1 && dilation <= kMaxWindowValue && taps <= kMaxWindowValue,
          "the kernel or its dilation is outside 1..{0}", kMaxWindowValue);
  const Dim &length = x.shape[2];
  Shape history{x.shape[0], x.shape[1], (taps - 1) * dilation};
  Tensor past = node.hasInput(3) ? node.input(3) : node.fill(history, node.scalar(x.type, 0));
  require(mustEqual(past.shape, history), "the state has shape {0}, but needs {1}", past.shape,
          history);
  Tensor whole = node.concat({past, x}, 2);
  node.setOutput(1, node.sliceAxis(whole, 2, length, history[2]));

  Window window{{taps}, {1}, {dilation}, {1}, {0}, {0}, {whole.shape[2]}, {length}};
  if (!x.isEmpty())
    window.requireOutput();
  Tensor result =
      convolve(node, whole, weights, node.optionalInput(2), window, *weights.shape[0].constant());
  if (node.choice("activation", {"none", "silu", "swish"}) == "none")
    return result;
  return node.map(result, [](const Scalar &e) { return e * sigmoid(e); });
}

/// Adds what one tap of every block holds to the pixels under it, along the axes from
/// `pixel.size() - 2` on. `column` numbers the blocks along the axes before those.
void addTap(Steps &steps, const Window &window, Scalars tap, const Array &from, const Array &image,
            Scalars pixel, const Scalar &column) {
  size_t axis = pixel.size() - 2;
  if (axis == tap.size())
    return image.store(pixel, image.load(pixel) + from.load(column));
  int64_t stride = window.strides[axis];
  Scalar offset = tap[axis] * window.dilations[axis] - window.before[axis];
  auto blocksBelow = [&](const Dim &limit) {
    return minimum((maximum(limit - offset, 0) + (stride - 1)) / stride, window.output[axis]);
  };
  auto visit = [&](const Scalar &block) {
    SmallVector<Scalar> next(pixel);
    next.push_back(block * stride + offset);
    addTap(steps, window, tap, from, image, next, column * window.output[axis] + block);
  };
  Scalar first = blocksBelow(0);
  Scalar end = blocksBelow(window.input[axis]);
  if (axis + 1 == tap.size())
    steps.forRangeAtOnce(first, end, visit);
  else
    steps.forRange(first, end, visit);
}

Tensor importCol2Im(Node &node) {
  const Tensor &columns = node.inputOfRank(0, 3, 3);
  Integers block = node.integersInput(2);
  Shape shape{columns.shape[0], 1};
  shape.append(node.sizesInput(1));
  tensorType(columns.type, shape, node.context());
  Window window = Window::read(node, {columns.type, shape}, block);
  Dim taps = product(llvm::to_vector_of<Dim, 4>(block));
  std::optional<Dim> channels = columns.shape[1].divideExactly(taps);
  require(channels && mustEqual(columns.shape[2], product(window.output)),
          "shape {0} does not hold {1} blocks of {2} elements", columns.shape,
          product(window.output), taps);
  shape[1] = *channels;
  if (product(shape).constant() == 0)
    return node.nothing(columns.type, shape);
  DType wide = accumulatorFor(columns.type, taps);
  Steps steps(node);
  Array blocks = steps.input(node.cast(columns, wide));
  Array image = steps.output(node.fill(shape, node.scalar(wide, 0)));
  Shape loops{shape[0], shape[1]};
  llvm::append_range(loops, block);
  steps.run("col2im", [&] {
    steps.forEach(loops, [&](Scalars at) {
      Scalar row = at[1];
      for (auto [tap, size] : llvm::zip(at.drop_front(2), block))
        row = row * size + tap;
      addTap(steps, window, at.drop_front(2), blocks.line({at[0], row, 0}, 2), image,
             at.take_front(2), node.scalar(DType::Index, 0));
    });
  });
  return node.cast(steps.result(image), columns.type);
}

/// A float as a subscript in `[0, most]`. NaN gives 0.
Scalar clampedSubscript(const Scalar &at, const Dim &most) {
  return minimum(select(at > 0, minimum(at, most), 0).to(DType::Index), most);
}

/// The pixels from `first` up to but not including `last`.
struct PixelSpan {
  Scalar first, last;
};

Tensor importMaxRoiPool(Node &node) {
  node.floatInput(0);
  const Tensor &x = node.inputOfRank(0, 4, 4);
  const Tensor &regions = node.inputOfRank(1, 2, 2);
  require(regions.type == x.type && regions.shape[1] == 5 && x.shape[0].bounds().min > 0,
          "it needs an image, and five {0} for each region", x.type);
  Integers bins = node.integers("pooled_shape");
  require(bins.size() == 2 && bins[0] > 0 && bins[1] > 0,
          "pooled_shape must be two positive sizes");
  float scale = node.real("spatial_scale", 1);
  Shape shape{regions.shape[0], x.shape[1], bins[0], bins[1]};
  Steps steps(node);
  Array pixels = steps.input(x);
  // A row is an image's number, then x1, y1, x2, y2.
  Array corners = steps.input(regions);
  Array pooled = steps.output(x.type, shape);
  auto spanOf = [&](Scalars i, int64_t axis) {
    Scalar start = apply<math::RoundOp>(corners.load({i[0], 4 - axis}) * scale);
    Scalar end = apply<math::RoundOp>(corners.load({i[0], 6 - axis}) * scale);
    Scalar size = maximum(end - start + 1, 1) / bins[axis - 2];
    Scalar bin = i[axis].to(x.type);
    return PixelSpan{clampedSubscript(floor(bin * size) + start, x.shape[axis]),
                     clampedSubscript(ceil((bin + 1) * size) + start, x.shape[axis])};
  };
  auto poolBin = [&](Scalars i) {
    PixelSpan rows = spanOf(i, 2);
    PixelSpan columns = spanOf(i, 3);
    Scalar image = clampedSubscript(corners.load({i[0], 0}), x.shape[0] - 1);
    Scalar hasPixels = (rows.first < rows.last) & (columns.first < columns.last);
    Array most = steps.variable(select(hasPixels, lowest(node, x.type), 0));
    steps.forRange(rows.first, rows.last, [&](const Scalar &row) {
      steps.forRange(columns.first, columns.last, [&](const Scalar &column) {
        most.store(maximum(most.load(), pixels.load({image, i[1], row, column})));
      });
    });
    pooled.store(i, most.load());
  };
  steps.run("max_roi_pool", [&] { steps.forEach(shape, poolBin); });
  return steps.result(pooled);
}

} // namespace

void addPatchOperators(OperatorTable &table) {
  table["CausalConvWithState"] = importCausalConvWithState;
  table["Col2Im"] = importCol2Im;
  table["DeformConv"] = importDeformConv;
  table["MaxRoiPool"] = importMaxRoiPool;
}

} // namespace ferrule::importer
