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

/// For each corner around the point that a tap of a window reads once its offset has moved it, as
/// `[batch, offset groups, taps, corners, positions...]`.
struct Corners {
  /// The number of the pixel. One past the last stands for any outside the image.
  Tensor pixels;
  Tensor shares;

  Corners(Node &node, const Window &window, int64_t groups) {
    const Tensor &x = node.input(0);
    int64_t rank = window.rank();
    Dim taps = product(llvm::to_vector_of<Dim, 4>(window.kernel));
    auto perTap = [&](int64_t input, int64_t count, StringRef what) {
      Shape shape = window.outputShape(x.shape[0], taps * groups * count);
      require(mustEqual(node.input(input).shape, shape), "the {0} shape {1}, but need {2}", what,
              node.input(input).shape, shape);
      shape[1] = groups;
      shape.insert(shape.begin() + 2, {taps, count});
      return node.reshape(node.input(input), shape);
    };
    Tensor offsets = perTap(2, rank, "offsets have");
    Shape shape = offsets.shape;
    shape[3] = int64_t{1} << rank;
    // For each axis: the offset, where the tap lies in its window, the corner's side, and the
    // start.
    SmallVector<Operand, 8> operands;
    Dim later = taps;
    for (int64_t axis = 0; axis < rank; ++axis) {
      later = later.floorDiv(window.kernel[axis]);
      auto along = [&](int64_t loop, function_ref<Scalar(const Scalar &)> value) {
        operands.push_back(
            {node.generate({shape[loop]}, [&](Scalars i) { return value(i[0]).to(x.type); }),
             {loop}});
      };
      operands.emplace_back(node.sliceAxis(offsets, 3, axis, 1));
      along(2, [&](const Scalar &i) {
        return i / later % window.kernel[axis] * window.dilations[axis];
      });
      along(3, [&](const Scalar &i) { return i / (1 << axis) % 2; });
      along(4 + axis,
            [&](const Scalar &i) { return i * window.strides[axis] - window.before[axis]; });
    }
    if (node.hasInput(4))
      operands.emplace_back(perTap(4, 1, "mask's elements have"));

    auto visit = [&](Scalars e, function_ref<void(const Dim &, Scalar, Scalar)> step) {
      Scalar isInside = node.scalar(DType::Bool, 1);
      for (auto [axis, size] : llvm::enumerate(window.input)) {
        Scalar at = e[4 * axis + 3] + e[4 * axis + 1] + e[4 * axis];
        Scalar pixel = floor(at) + e[4 * axis + 2];
        Scalar isWithin = (pixel >= 0) & (pixel < size);
        isInside = axis == 0 ? isWithin : isInside & isWithin;
        step(size, at, select(isWithin, pixel, 0));
      }
      return isInside;
    };
    DType type = product(window.input).bounds().max < INT32_MAX ? DType::I32 : DType::I64;
    pixels = node.compute(shape, operands, [&](Scalars e) {
      Scalar number = node.scalar(type, 0);
      Scalar isInside = visit(e, [&](const Dim &size, const Scalar &, const Scalar &pixel) {
        number = number * size + minimum(pixel.to(type), size - 1);
      });
      return select(isInside, number, product(window.input));
    });
    shares = node.compute(shape, operands, [&](Scalars e) {
      Scalar share = node.hasInput(4) ? e.back() : node.scalar(x.type, 1);
      Scalar isInside = visit(e, [&](const Dim &, const Scalar &at, const Scalar &pixel) {
        share = share * (1 - abs(at - pixel));
      });
      return select(isInside, share, 0);
    });
  }
};

/// Input 0 as `[batch, positions, taps, offset groups, channels]`: what each tap of each window
/// reads. A corner's channels are adjacent, so they are read as vectors.
Tensor deformedPatches(Node &node, const Window &window) {
  const Tensor &x = node.input(0);
  int64_t groups = node.integer("offset_group", 1);
  std::optional<Dim> width = groups > 0 ? x.shape[1].divideExactly(groups) : std::nullopt;
  require(width.has_value(), "{0} channels do not divide into {1} offset groups", x.shape[1],
          groups);
  Corners corners(node, window, groups);
  Shape flat(ArrayRef(corners.pixels.shape).take_front(4));
  flat.push_back(product(window.output));
  Tensor pixels = node.reshape(corners.pixels, flat), shares = node.reshape(corners.shares, flat);
  Shape image{x.shape[0], product(window.input), groups, *width};
  // A copy, since a transposition would only change how the channels are indexed.
  Tensor planes = node.reshape(x, {image[0], groups, *width, image[1]});
  Tensor rows = node.compute(image, {{planes, {0, 2, 3, 1}}}, [](Scalars e) { return e[0]; });
  rows = node.pad(rows, Shape(4), {0, 1, 0, 0}, 0);
  return node.generate({flat[0], flat[4], flat[2], groups, *width}, [&](Scalars i) {
    Scalar sum = node.scalar(x.type, 0);
    for (int64_t corner = 0; corner < *flat[3].constant(); ++corner) {
      SmallVector<Scalar> at{i[0], i[3], i[2], corner, i[1]};
      Scalar pixel = node.load(pixels, at).to(DType::Index);
      Scalar share = node.load(shares, at);
      sum = sum + share * node.load(rows, {i[0], pixel, i[3], i[4]});
    }
    return sum;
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
  const Dim &filters = weights.shape[0], &channels = weights.shape[1];
  Dim taps = product(ArrayRef(weights.shape).drop_front(2)), positions = product(window.output);
  Tensor patches =
      node.reshape(deformedPatches(node, window), {x.shape[0], positions, taps, groups, channels});
  patches = node.reshape(node.transpose(patches, {0, 3, 2, 4, 1}),
                         {x.shape[0], taps * channels * groups, positions});
  Tensor byTap = node.transpose(node.reshape(weights, {filters, channels, taps}), {0, 2, 1});
  Window pointwise{{1}, {1}, {1}, {1}, {0}, {0}, {positions}, {positions}};
  Tensor result = convolve(node, patches, node.reshape(byTap, {filters, taps * channels, 1}),
                           node.optionalInput(3), pointwise, groups);
  return node.reshape(result, window.outputShape(x.shape[0], filters));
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
