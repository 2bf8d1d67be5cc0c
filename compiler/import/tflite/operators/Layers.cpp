// Convolutions, matrix products and pools.
#include "import/tflite/operators/Layers.h"

#include "import/build/Limits.h"

using namespace mlir;

namespace ferrule::importer::tflite {
namespace {

/// So many products of two bytes, each without its zero point, fit in 32 bits.
constexpr int64_t kLongestByteSum = INT32_MAX / (UINT8_MAX * -INT8_MIN);

int64_t extent(const Tensor &x, int64_t axis) { return fixedSize(x.shape[axis], "a size"); }

/// A window along the height and the width of an image.
struct ImageWindow {
  Integers kernel, strides, dilations{1, 1};
  /// Top, left, bottom, right.
  Integers pads, output;

  void place(file::Padding padding, int64_t height, int64_t width) {
    require(padding == file::Padding::SAME || padding == file::Padding::VALID,
            "the padding {0} is unknown", static_cast<int>(padding));
    for (int64_t value : llvm::concat<int64_t>(kernel, strides, dilations))
      require(value >= 1 && value <= kMaxWindowValue,
              "a window size, stride or dilation is {0}, which is outside 1..{1}", value,
              kMaxWindowValue);
    pads.assign(4, 0);
    for (auto [axis, size] : llvm::enumerate(std::array{height, width})) {
      int64_t reach = (kernel[axis] - 1) * dilations[axis] + 1;
      int64_t starts = padding == file::Padding::SAME ? size : size - reach + 1;
      require(starts > 0 && reach <= kMaxWindowValue,
              "a size of {0} leaves no output for a window of {1}", size, reach);
      output.push_back(llvm::divideCeilSigned(starts, strides[axis]));
      int64_t total = std::max<int64_t>((output[axis] - 1) * strides[axis] + reach - size, 0);
      pads[axis] = total / 2;
      pads[axis + 2] = total - total / 2;
    }
  }

  [[nodiscard]] Shape shapeFor(const Tensor &x, const Dim &channels) const {
    return {x.shape[0], output[0], output[1], channels};
  }

  /// How many taps of each window along `axis` lie inside the image.
  [[nodiscard]] SmallVector<int64_t> tapsInside(int64_t axis, int64_t size) const {
    require(output[axis] <= kMaxTableElements, "a size of {0} is too large to average over", size);
    return llvm::map_to_vector(llvm::seq(output[axis]), [&](int64_t i) {
      int64_t start = i * strides[axis] - pads[axis];
      return std::min(start + kernel[axis], size) - std::max<int64_t>(start, 0);
    });
  }
};

DType sumTypeOf(const ModelTensor &x, const ModelTensor &weights, const Dim &terms) {
  if (!x.isQuantized()) {
    require(x.type == DType::F32 && weights.type == DType::F32,
            "needs float32 or quantised operands, not {0} and {1}", x.type, weights.type);
    return DType::F32;
  }
  require(weights.isQuantized() && (weights.type == DType::I8 || weights.type == x.type),
          "a quantised input of {0} needs quantised weights of int8, not of {1}", x.type,
          weights.type);
  if (x.type != DType::I8)
    return DType::I64;
  require(terms.bounds().max <= kLongestByteSum, "a sum of {0} products may not fit in 32 bits",
          terms);
  return DType::I32;
}

int64_t zeroPointOfWeights(const ModelTensor &weights) {
  require(llvm::all_equal(weights.zeroPoints), "its weights have a zero point for each channel");
  return weights.isQuantized() ? weights.zeroPoints.front() : 0;
}

/// Weights that add up what they are multiplied by.
ModelTensor onesOf(Builder &b, const Shape &shape) {
  return {b.constant(DType::I8, shape, [](MutableArrayRef<char> bytes) { llvm::fill(bytes, 1); }),
          {1},
          {0}};
}

/// `sum(x * (w - zero)) = sum(x * w) - zero * sum(x)`, which leaves the weights as bytes.
Tensor withoutZeroPoint(Builder &b, const Tensor &sums, int64_t zero, const Tensor &inputSums) {
  return b.map({sums, inputSums}, [&](Scalars e) { return e[0] - e[1] * zero; });
}

Value biasValue(Builder &b, const std::optional<Tensor> &bias, DType type, const Dim &channels) {
  if (!bias)
    return {};
  require(isFloat(bias->type) == isFloat(type), "the bias is {0}, but the sums are {1}", bias->type,
          type);
  return b.valueOf(b.cast(b.reshape(*bias, {channels}), type));
}

std::optional<Tensor> biasOf(Node &node, int64_t i) {
  return node.hasInput(i) ? std::optional<Tensor>(node.input(i)) : std::nullopt;
}

/// Micro sums 16-bit data in 32 bits if the bias has 32, and then rounds as it does for bytes.
bool sumsIn32Bits(const std::optional<Tensor> &bias, file::Element declared) {
  return bias ? bias->type == DType::I32 : declared == file::Element::INT32;
}

/// Weights are `[O, I / groups, KH, KW]`.
Tensor convolve(Builder &b, const ModelTensor &x, const ModelTensor &weights,
                const std::optional<Tensor> &bias, const ImageWindow &window,
                ArrayRef<int64_t> spread = {1, 1}) {
  int64_t groups = extent(x, 3) / extent(weights, 1);
  require(groups * extent(weights, 1) == extent(x, 3) && extent(weights, 0) % groups == 0,
          "{0} filters of {1} channels do not suit an input of {2}", weights.shape[0],
          weights.shape[1], x.shape[3]);
  DType type = sumTypeOf(x, weights, product(ArrayRef(weights.shape).drop_front()));
  Shape shape = window.shapeFor(x, weights.shape[0]);
  if (int64_t zero = zeroPointOfWeights(weights)) {
    Shape filters = weights.shape;
    filters[0] = groups == 1 ? 1 : filters[0];
    Tensor inputSums = convolve(b, x, onesOf(b, filters), std::nullopt, window, spread);
    Tensor sums = convolve(b, x, {weights, {1}, {0}}, bias, window, spread);
    return withoutZeroPoint(b, sums, zero, inputSums);
  }
  Value input = b.valueOf(x);
  Value filters = b.valueOf(weights);
  Value offsets = biasValue(b, bias, type, shape[3]);
  auto op = nn::ConvOp::create(b.ir(), b.loc(), input, filters, offsets, b.empty(type, shape),
                               nn::Layout::NHWC);
  op.setStrides(window.strides);
  op.setDilations(window.dilations);
  op.setPads(window.pads);
  op.setInputDilations(spread);
  op.setGroups(groups);
  if (x.isQuantized())
    op.setInputZeroPoint(x.zeroPoint());
  return {type, shape, op.getResult()};
}

enum class LayerKind : uint8_t { Convolution, Product };

/// Takes the sums of a layer to its output.
Tensor finishLayer(Node &node, const Tensor &sums, const ModelTensor &x, const ModelTensor &weights,
                   LayerKind kind, file::Activation activation, bool isNarrow = false) {
  if (!x.isQuantized())
    return activate(node, sums, activation);
  ModelTensor y = node.output();
  bool isMatrix = kind == LayerKind::Product;
  require(weights.scales.size() == 1 || weights.axis == (isMatrix ? weights.rank() - 1 : 0),
          "its weights have scales along another axis than the output channels");
  auto multipliers = llvm::map_to_vector(
      weights.scales, [&](float scale) { return double{x.scale()} * scale / y.scale(); });
  return requantize(node, isNarrow ? node.cast(sums, DType::I32) : sums, multipliers,
                    rangeOf(y, activation), y.type);
}

template <typename Options>
Tensor importConvolution(Node &node, const Options &options, ArrayRef<int64_t> order,
                         std::optional<file::Element> biasType) {
  ModelTensor x = node.input(0, 4);
  node.input(1, 4);
  ModelTensor weights = node.seen(permuted(node, node.stored(1), order));
  ImageWindow window{{extent(weights, 2), extent(weights, 3)},
                     {options.stride_y(), options.stride_x()},
                     {options.dilation_y(), options.dilation_x()}};
  window.place(options.padding(), extent(x, 1), extent(x, 2));
  std::optional<Tensor> bias = biasOf(node, 2);
  return finishLayer(node, convolve(node, x, weights, bias, window), x, weights,
                     LayerKind::Convolution, options.activation(),
                     biasType && sumsIn32Bits(bias, *biasType));
}

Tensor importConv(Node &node) {
  const file::Conv &options = node.options(&file::Operator::options_as_Conv);
  return importConvolution(node, options, {0, 3, 1, 2}, options.bias_type());
}

Tensor importDepthwise(Node &node) {
  return importConvolution(node, node.options(&file::Operator::options_as_Depthwise), {3, 0, 1, 2},
                           std::nullopt);
}

/// A convolution of the input spread apart, by reversed filters.
Tensor importTransposeConv(Node &node) {
  const file::TransposeConv &options = node.options(&file::Operator::options_as_TransposeConv);
  ModelTensor x = node.input(2, 4);
  Shape shape = node.input(1, 4).shape;
  ModelTensor weights = node.stored(1);
  require(weights.scales.size() <= 1 || weights.axis == 0,
          "its weights have scales along another axis than the output channels");
  weights = weights.holding(
      node.slice(weights, {0, shape[1] - 1, shape[2] - 1, 0}, shape, {1, -1, -1, 1}));
  weights = node.seen(permuted(node, weights, {0, 3, 1, 2}));
  Tensor y = node.output();
  if (node.graph.model.isResized || y.rank() == 0)
    y.shape = llvm::to_vector_of<Dim, 4>(node.integers(0));
  require(y.rank() == 4, "the output has shape {0}, not that of an image", y.shape);

  ImageWindow forward{{extent(weights, 2), extent(weights, 3)},
                      {options.stride_y(), options.stride_x()}};
  forward.place(options.padding(), extent(y, 1), extent(y, 2));
  ImageWindow window{forward.kernel, {1, 1}, {1, 1}, Integers(4)};
  for (int64_t axis : {0, 1}) {
    int64_t spread = (extent(x, axis + 1) - 1) * forward.strides[axis] + 1;
    window.pads[axis] = window.kernel[axis] - 1 - forward.pads[axis];
    int64_t unpadded = spread - forward.pads[axis];
    window.pads[axis + 2] = std::max<int64_t>(extent(y, axis + 1) - unpadded, 0);
    window.output.push_back(unpadded + window.pads[axis + 2]);
  }
  Tensor sums = convolve(node, x, weights, biasOf(node, 3), window, forward.strides);
  Tensor whole = finishLayer(node, sums, x, weights, LayerKind::Convolution, options.activation());
  return node.slice(whole, Shape(4), {x.shape[0], y.shape[1], y.shape[2], shape[0]},
                    Integers(4, 1));
}

Tensor importDense(Node &node) {
  const file::Dense &options = node.options(&file::Operator::options_as_Dense);
  require(options.shuffling() == 0, "shuffled weights are not supported");
  int64_t depth = extent(node.input(1, 2), 1);
  ModelTensor weights = node.seen(permuted(node, node.stored(1), {1, 0}));
  ModelTensor stored = node.stored(0);
  require(stored.scales.size() <= 1, "its input has a scale for each channel");
  ModelTensor x =
      node.seen(stored.holding(node.reshape(stored, {stored.size().floorDiv(depth), depth})));
  std::optional<Tensor> bias = biasOf(node, 2);
  Tensor y =
      finishLayer(node, multiplyMatrices(node, x, weights, bias), x, weights, LayerKind::Product,
                  options.activation(), sumsIn32Bits(bias, options.bias_type()));
  if (!options.keeps_rank() || stored.rank() == 0)
    return y;
  Shape shape = stored.shape;
  shape.back() = y.shape.back();
  return node.reshape(y, shape);
}

Tensor importBatchMatmul(Node &node) {
  const file::BatchMatmul &options = node.options(&file::Operator::options_as_BatchMatmul);
  int64_t rank = std::max(node.stored(0).rank(), node.stored(1).rank());
  auto operand = [&](int64_t i, bool isTransposed) {
    ModelTensor x = node.stored(i);
    require(x.rank() >= 2, "input {0} has shape {1}, which is no matrix", i, x.shape);
    if (i == 0 || x.rank() > 2) {
      Shape shape(rank - x.rank(), 1);
      x.axis += std::ssize(shape);
      shape.append(x.shape);
      x = x.holding(node.reshape(x, shape));
    }
    Integers order = axisRange(0, x.rank());
    if (isTransposed)
      std::swap(order.end()[-1], order.end()[-2]);
    return node.seen(permuted(node, x, order));
  };
  ModelTensor x = operand(0, options.transposes_left());
  ModelTensor weights = operand(1, options.transposes_right());
  return finishLayer(node, multiplyMatrices(node, x, weights, std::nullopt), x, weights,
                     LayerKind::Product, file::Activation::NONE);
}

nn::PoolOp createPool(Builder &b, nn::PoolKind kind, const Tensor &x, const Shape &shape) {
  require(x.type == DType::F32 || (isInteger(x.type) && bitsOf(x.type) <= 16), "cannot pool {0}",
          x.type);
  DType type = kind == nn::PoolKind::Sum && isInteger(x.type) ? DType::I32 : x.type;
  Value input = b.valueOf(x);
  auto op =
      nn::PoolOp::create(b.ir(), b.loc(), input, b.empty(type, shape), kind, nn::Layout::NHWC);
  op.setInputUnsigned(isUnsigned(x.type));
  return op;
}

struct Pooling {
  explicit Pooling(Node &node)
      : node(node), options(node.options(&file::Operator::options_as_Pool)), x(node.input(0, 4)),
        window{{options.height(), options.width()}, {options.stride_y(), options.stride_x()}} {
    window.place(options.padding(), extent(x, 1), extent(x, 2));
  }

  Tensor reduce(nn::PoolKind kind, const Tensor &image) {
    Shape shape = window.shapeFor(x, x.shape[3]);
    nn::PoolOp op = createPool(node, kind, image, shape);
    op.setWindow(window.kernel);
    op.setStrides(window.strides);
    op.setPads(window.pads);
    bool widens = kind == nn::PoolKind::Sum && isInteger(image.type);
    return {widens ? DType::I32 : image.type, shape, op.getResult()};
  }

  /// `formula` takes the sum of a window and the number of its elements.
  Tensor average(const Tensor &image, function_ref<Scalar(X, X)> formula) {
    Tensor sums = reduce(nn::PoolKind::Sum, image);
    SmallVector<Operand, 3> operands{sums};
    for (int64_t axis : {0, 1}) {
      SmallVector<int64_t> taps = window.tapsInside(axis, extent(x, axis + 1));
      if (llvm::all_equal(taps))
        taps.resize(1);
      operands.push_back(
          {node.folded(node.cast(integerConstant(node, DType::I32, taps), sums.type)), {axis + 1}});
    }
    return node.compute(sums.shape, operands,
                        [&](Scalars e) { return formula(e[0], e[1] * e[2]); });
  }

  Node &node;
  const file::Pool &options;
  ModelTensor x;
  ImageWindow window;
};

Tensor importMaxPool(Node &node) {
  Pooling pool(node);
  Tensor maxima = pool.reduce(nn::PoolKind::Max, pool.x);
  file::Activation activation = pool.options.activation();
  if (!pool.x.isQuantized() || activation == file::Activation::NONE)
    return activate(node, maxima, activation);
  return node.map(maxima, [&](X e) { return saturate(e, rangeOf(node.output(), activation)); });
}

Tensor importAveragePool(Node &node) {
  Pooling pool(node);
  return activate(node, pool.average(pool.x, [](X sum, X count) { return sum / count; }),
                  pool.options.activation());
}

/// The file's integers are averaged, with ties away from zero.
Exact exactAveragePool(Node &node) {
  Pooling pool(node);
  nn::Saturation range = rangeOf(node.output(), pool.options.activation());
  return pool.average(pool.x, [&](X sum, X count) {
    Scalar half = count >> 1;
    Scalar mean = pool.x.isLowered ? (sum - count * INT8_MIN + half) / count + INT8_MIN
                                   : select(sum > 0, sum + half, sum - half) / count;
    return saturate(mean, range).to(pool.x.type);
  });
}

Tensor importL2Pool(Node &node) {
  Pooling pool(node);
  Tensor squares = node.map(pool.x, [](X e) { return e * e; });
  return activate(node, pool.average(squares, [](X sum, X count) { return sqrt(sum / count); }),
                  pool.options.activation());
}

} // namespace

ModelTensor permuted(Builder &b, const ModelTensor &x, ArrayRef<int64_t> order) {
  ModelTensor result = x.holding(b.transpose(x, order));
  result.axis = llvm::find(order, x.axis) - order.begin();
  return result;
}

Tensor multiplyMatrices(Builder &b, const ModelTensor &x, const ModelTensor &weights,
                        const std::optional<Tensor> &bias) {
  require(x.shape.back() == weights.shape.end()[-2] && !x.isEmpty() && !weights.isEmpty(),
          "cannot multiply {0} by {1}", x.shape, weights.shape);
  Shape shape = broadcastShapes(Shape(ArrayRef(x.shape).drop_back(2)),
                                Shape(ArrayRef(weights.shape).drop_back(2)));
  shape.append({x.shape.end()[-2], weights.shape.back()});
  DType type = sumTypeOf(x, weights, x.shape.back());
  if (int64_t zero = zeroPointOfWeights(weights)) {
    Tensor inputSums = multiplyMatrices(b, x, onesOf(b, {x.shape.back(), 1}), std::nullopt);
    return withoutZeroPoint(b, multiplyMatrices(b, x, {weights, {1}, {0}}, bias), zero, inputSums);
  }
  Value input = b.valueOf(x);
  Value right = b.valueOf(weights);
  Value offsets = biasValue(b, bias, type, shape.back());
  auto op = nn::MatmulOp::create(b.ir(), b.loc(), input, right, offsets, b.empty(type, shape));
  if (x.isQuantized())
    op.setInputZeroPoint(x.zeroPoint());
  return {type, shape, op.getResult()};
}

Tensor sumImage(Builder &b, const ModelTensor &x) {
  Shape shape{x.shape[0], 1, 1, x.shape[3]};
  nn::PoolOp op = createPool(b, nn::PoolKind::Sum, x, shape);
  op.setInputZeroPoint(x.zeroPoint());
  return {DType::I32, shape, op.getResult()};
}

void addLayers(OperatorTable &table) {
  using enum file::Code;
  table.insert({
      {AVERAGE_POOL_2D, {importAveragePool, exactAveragePool}},
      {BATCH_MATMUL, {importBatchMatmul, importBatchMatmul}},
      {CONV_2D, {importConv, importConv}},
      {DEPTHWISE_CONV_2D, {importDepthwise, importDepthwise}},
      {FULLY_CONNECTED, {importDense, importDense}},
      {L2_POOL_2D, {importL2Pool}},
      {MAX_POOL_2D, onStored(importMaxPool)},
      {TRANSPOSE_CONV, {importTransposeConv, importTransposeConv}},
  });
}

} // namespace ferrule::importer::tflite
