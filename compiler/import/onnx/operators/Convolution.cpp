// Conv, ConvTranspose and ConvInteger.
#include "import/build/Limits.h"
#include "import/onnx/operators/Layers.h"
#include "import/onnx/operators/Operators.h"
#include "import/onnx/operators/Window.h"
#include "ir/ByteSums.h"
#include "ir/Constants.h"
#include "ir/NN.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace ferrule::importer {
namespace {

/// A change to the order or shape of weights.
struct Rearrangement {
  Shape shape;
  std::function<Tensor(Builder &, const Tensor &)> apply;
  /// Given the axis of per-channel parameters, the new axis and the old index of each of its
  /// entries. Null if the parameters would vary along more than one axis.
  std::function<std::optional<std::pair<int64_t, Integers>>(int64_t)> moveAxis;
};

Tensor rearrange(Builder &builder, const Tensor &weights, const Rearrangement &how);

/// Moves the rearrangement in front of a quantize or dequantize.
template <typename Op>
std::optional<Tensor> rearrangeThrough(Builder &user, const Tensor &weights,
                                       const Rearrangement &how) {
  auto op = weights.value ? weights.value.getDefiningOp<Op>() : Op();
  if (!op)
    return std::nullopt;
  // One dequantize and one quantize are looked through, however long a chain of them is.
  constexpr bool kDequantizes = std::is_same_v<Op, nn::DequantizeOp>;
  std::pair<int64_t, Integers> moved{0, {0}};
  if (op.getAxis()) {
    auto found = how.moveAxis(*op.getAxis());
    if (!found)
      return std::nullopt;
    moved = *found;
  }
  Builder builder = user.at(op.getLoc());
  Tensor input{DType::F32, weights.shape, op.getInput()};
  if (kDequantizes) {
    unsigned bits = op.getInput().getType().getElementTypeBitWidth();
    input.type = bits == 8 ? DType::I8 : bits == 16 ? DType::I16 : DType::I32;
  }
  if (auto constant = input.value.getDefiningOp<arith::ConstantOp>())
    input = {input.type, input.shape, nullptr, constant.getValue()};
  Value source =
      builder.valueOf(kDequantizes ? rearrange(builder, input, how) : how.apply(builder, input));
  Value output = builder.empty(weights.type, how.shape);
  auto pick = [&](auto values) {
    return llvm::map_to_vector(moved.second, [&](int64_t i) { return values[i]; });
  };
  IntegerAttr axis = op.getAxis()
                         ? builder.ir().getIntegerAttr(op.getAxisAttr().getType(), moved.first)
                         : IntegerAttr();
  return Tensor{weights.type, how.shape,
                Op::create(builder.ir(), op.getLoc(), output.getType(), source, output,
                           pick(op.getScales()), pick(op.getZeroPoints()), axis,
                           op.getIsUnsigned())};
}

/// Quantised weights stay the direct result of a dequantize, which is what fusion looks for.
Tensor rearrange(Builder &builder, const Tensor &weights, const Rearrangement &how) {
  std::optional<Tensor> moved = rearrangeThrough<nn::DequantizeOp>(builder, weights, how);
  if (!moved)
    moved = rearrangeThrough<nn::QuantizeOp>(builder, weights, how);
  return moved ? *moved : how.apply(builder, weights);
}

Rearrangement addUnitHeight(const Shape &from) {
  Shape shape = planarShape(from);
  return {shape, [=](Builder &b, const Tensor &weights) { return b.reshape(weights, shape); },
          [=](int64_t axis) {
            return std::pair(axis == 2 ? 3 : axis, axisRange(0, *from[axis].constant()));
          }};
}

/// From `[I, O / groups, kernel...]` to `[O, I / groups, kernel...]`, with the kernel reversed.
Rearrangement flipAndTranspose(const Shape &from, int64_t groups) {
  int64_t inputs = *from[0].constant() / groups;
  int64_t outputs = *from[1].constant();
  int64_t taps = *product(ArrayRef(from).drop_front(2)).constant();
  Shape shape = from;
  shape[0] = outputs * groups;
  shape[1] = inputs;

  auto apply = [=](Builder &b, const Tensor &weights) {
    if (!weights.elements)
      return b.generate(shape, [&](Scalars i) {
        SmallVector<Scalar> source{i[0] / outputs * inputs + i[1], i[0] % outputs};
        for (size_t axis = 2; axis < shape.size(); ++axis)
          source.push_back(shape[axis] - 1 - i[axis]);
        return b.load(weights, source);
      });
    ConstantData data = *ConstantData::of(weights.elements);
    int64_t width = bitsOf(weights.type) / 8;
    return b.constant(weights.type, shape, [&](MutableArrayRef<char> bytes) {
      char *next = bytes.data();
      for (int64_t o = 0; o < outputs * groups; ++o) {
        for (int64_t i = 0; i < inputs; ++i) {
          int64_t kernel = (o / outputs * inputs + i) * outputs + o % outputs;
          for (int64_t tap = taps - 1; tap >= 0; --tap)
            next = std::copy_n(&data.bytes()[(kernel * taps + tap) * width], width, next);
        }
      }
    });
  };
  auto moveAxis = [=](int64_t axis) -> std::optional<std::pair<int64_t, Integers>> {
    if (axis == 0 && groups == 1)
      return std::pair(1, axisRange(0, inputs));
    if (axis > 1 || (axis == 0 && inputs > 1))
      return std::nullopt;
    Integers entries = axisRange(0, outputs * groups);
    for (int64_t &o : entries)
      o = axis == 0 ? o / outputs : o % outputs;
    return std::pair(0, entries);
  };
  return {shape, apply, moveAxis};
}

/// The definition as loops, for what no kernel takes.
Tensor convolveByLoops(Builder &b, const Tensor &x, const Tensor &weights, const Window &window,
                       int64_t groups) {
  // The loops are batch, output channel, output position, input channel, tap.
  Shape loops = window.outputShape(x.shape[0], weights.shape[0]);
  int64_t channelLoop = x.rank();
  llvm::append_range(loops, llvm::drop_begin(weights.shape));
  Integers reduced = axisRange(channelLoop, std::ssize(loops));
  Integers weightLoops{1};
  weightLoops.append(reduced);
  return b.accumulate(
      loops, reduced, {{weights, weightLoops}}, b.scalar(x.type, 0),
      [&](const Scalar &sum, Scalars weight) {
        Window::Tap tap =
            window.locate(b.indices(2, channelLoop), b.indices(channelLoop + 1, std::ssize(loops)));
        Scalar group = b.index(1) / weights.shape[0].floorDiv(groups);
        SmallVector<Scalar> source{b.index(0), group * weights.shape[1] + b.index(channelLoop)};
        source.append(tap.position);
        return select(tap.isInside, sum + b.load(x, source) * weight[0], sum);
      });
}

int64_t groupsOf(Node &node, const Tensor &x) {
  int64_t groups = node.integer("group", 1);
  int64_t channels = fixedSize(x.shape[1], "the number of channels");
  require(groups >= 1 && channels > 0 && channels % groups == 0,
          "{0} input channels do not divide into {1} groups", channels, groups);
  return groups;
}

Tensor importConvTranspose(Node &node) {
  const Tensor &x = node.floatInput(0);
  const Tensor &weights = node.input(1);
  Window window = Window::readAttributes(node, x, kernelOf(node, x, weights));
  require(mustEqual(weights.shape[0], x.shape[1]),
          "the input has {0} channels, but the weights take {1}", x.shape[1], weights.shape[0]);
  int64_t groups = groupsOf(node, x);
  int64_t rank = window.rank();
  Integers extra = windowList(node, "output_padding", rank, 0);
  StringRef mode = node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  Integers wanted = node.integers("output_shape", Integers());
  if (std::ssize(wanted) == rank + 2)
    wanted.erase(wanted.begin(), wanted.begin() + 2);
  require(wanted.empty() || std::ssize(wanted) == rank,
          "output_shape has {0} values, but the input needs {1}", wanted.size(), rank);

  // It is a plain convolution over the input spread out by the stride, in which ONNX's padding
  // takes away from the full padding. What cannot be taken from there is cropped off afterwards.
  std::swap(window.strides, window.inputDilations);
  Shape cropBefore(x.rank());
  Shape cropAfter(x.rank());
  for (auto [axis, size, stride, before, after] :
       llvm::enumerate(window.input, window.inputDilations, window.before, window.after)) {
    int64_t reach = window.reach(axis);
    Dim spread = (size - 1) * stride + 1;
    if (!wanted.empty() || mode.starts_with("SAME")) {
      Dim total =
          spread + reach - 1 + extra[axis] - (wanted.empty() ? size * stride : wanted[axis]);
      int64_t amount = fixedSize(total, "the padding");
      require(std::abs(amount / 2) <= kMaxWindowValue, "output_shape is too far from the input's");
      before = std::max<int64_t>(mode == "SAME_UPPER" ? amount / 2 : amount - amount / 2, 0);
      after = total - before;
    } else if (mode == "VALID") {
      before = after = 0;
    }
    Dim first = reach - 1 - before;
    Dim last = reach - 1 - after + extra[axis];
    before = larger(first, 0);
    after = larger(last, 0);
    cropBefore[axis + 2] = first - before;
    cropAfter[axis + 2] = last - after;
    window.output.push_back(spread + first + last - reach + 1);
  }
  window.requireOutput();
  for (int64_t axis = 0; axis < rank; ++axis)
    window.output[axis] = window.output[axis] - cropBefore[axis + 2] - cropAfter[axis + 2];

  Tensor flipped = rearrange(node, weights, flipAndTranspose(weights.shape, groups));
  Tensor result = convolve(node, x, flipped, node.optionalInput(2), window, groups);
  return node.pad(result, cropBefore, cropAfter, 0);
}

Tensor importConvInteger(Node &node) {
  const Tensor &weights = node.inputOfRank(1, 3);
  DType type = centredType(node, product(ArrayRef(weights.shape).drop_front()), kDeepestCentredSum);
  auto centred = [&](int64_t i) {
    const Tensor &x = node.inputOfRank(i, 3);
    if (!node.hasInput(i + 2))
      return node.cast(x, type);
    // There may be a zero point for each index of the first dimension.
    const Tensor &zero = node.inputOfRank(i + 2, 0, 1);
    return node.compute(x.shape, {x, {zero, Integers(zero.rank(), 0)}},
                        [&](Scalars e) { return e[0].to(type) - e[1].to(type); });
  };
  Tensor x = centred(0);
  return convolution(node, x, centred(1), std::nullopt);
}

} // namespace

Tensor convolve(Builder &b, Tensor x, Tensor weights, const std::optional<Tensor> &bias,
                const Window &window, int64_t groups) {
  Shape shape = window.outputShape(x.shape[0], weights.shape[0]);
  if (bias)
    require(bias->type == x.type && bias->shape == Shape{shape[1]},
            "the bias must be {0} of shape [{1}], not {2} of shape {3}", x.type, shape[1],
            bias->type, bias->shape);
  DType type = x.type == DType::I16 ? DType::I32 : x.type;
  if (product(shape).constant() == 0)
    return b.nothing(type, shape);
  bool mayWrap = x.type == DType::I32;
  if (window.rank() > 2 && !mayWrap)
    if (std::optional<Tensor> result = convolveVolume(b, x, weights, bias, window, groups))
      return *result;
  if (window.rank() > 2 || mayWrap) {
    x = b.cast(x, type);
    Tensor sum = convolveByLoops(b, x, b.cast(weights, type), window, groups);
    return bias ? b.compute(shape, {sum, {*bias, {1}}}, [](Scalars e) { return e[0] + e[1]; })
                : sum;
  }

  Window planar = window.planar();
  x = b.reshape(x, planarShape(x.shape));
  if (window.rank() == 1)
    weights = rearrange(b, weights, addUnitHeight(weights.shape));
  if (!planar.hasFixedPads()) {
    x = b.pad(x, {0, 0, planar.before[0], planar.before[1]},
              {0, 0, planar.after[0], planar.after[1]}, 0);
    planar.before = planar.after = {0, 0};
  }
  Value input = b.valueOf(x);
  Value filter = b.valueOf(weights);
  Value offset = bias ? b.valueOf(*bias) : Value();
  auto op = nn::ConvOp::create(b.ir(), b.loc(), input, filter, offset,
                               b.empty(type, planarShape(shape)), nn::Layout::NCHW);
  op.setStrides(planar.strides);
  op.setDilations(planar.dilations);
  op.setPads(planar.planarPads());
  op.setInputDilations(planar.inputDilations);
  op.setGroups(groups);
  return b.reshape({type, planarShape(shape), op.getResult()}, shape);
}

Integers kernelOf(Node &node, const Tensor &x, const Tensor &weights) {
  require(x.rank() >= 3 && weights.rank() == x.rank(),
          "an input of shape {0} and weights of shape {1} need the same rank, of 3 or more",
          x.shape, weights.shape);
  require(x.type == weights.type, "the input is {0}, but the weights are {1}", x.type,
          weights.type);
  Integers sizes = llvm::map_to_vector<4>(
      weights.shape, [](const Dim &size) { return fixedSize(size, "the size of the weights"); });
  require(!weights.isEmpty(), "the weights are empty");
  Integers kernel(ArrayRef(sizes).drop_front(2));
  require(node.integers("kernel_shape", kernel) == kernel,
          "kernel_shape does not match weights of shape {0}", weights.shape);
  return kernel;
}

int64_t checkedGroups(Node &node, const Tensor &x, const Tensor &weights) {
  int64_t groups = x.shape[1].constant() ? groupsOf(node, x) : node.integer("group", 1);
  require(groups >= 1 && mustEqual(x.shape[1], weights.shape[1] * groups),
          "the input has {0} channels, but the weights take {1} in each of {2} groups", x.shape[1],
          weights.shape[1], groups);
  require(*weights.shape[0].constant() % groups == 0,
          "{0} output channels do not divide into {1} groups", weights.shape[0], groups);
  return groups;
}

Tensor convolution(Node &node, const Tensor &x, const Tensor &weights,
                   const std::optional<Tensor> &bias) {
  Integers kernel = kernelOf(node, x, weights);
  int64_t groups = checkedGroups(node, x, weights);
  return convolve(node, x, weights, bias, Window::read(node, x, kernel), groups);
}

void addConvolutionOperators(OperatorTable &table) {
  table["Conv"] = [](Node &node) {
    return convolution(node, node.floatInput(0), node.input(1), node.optionalInput(2));
  };
  table["ConvTranspose"] = importConvTranspose;
  table["ConvInteger"] = importConvInteger;
}

} // namespace ferrule::importer
