#include "graph/quantize/IntegerAccumulation.h"

#include "analysis/Bounds.h"
#include "analysis/Decisions.h"
#include "analysis/Sizes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/LayerTag.h"
#include "ir/ByteSums.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;

namespace ferrule {
namespace {

using Parameters = QuantizationParameters;

constexpr unsigned kWidestFactorBits = 16;
/// A kernel may shift the input's range and correct for that in the bias, so the products must fit
/// the accumulator twice.
constexpr double kHeadroom = 2;
/// A bias that is this close, relatively, to a whole number of steps was one before it was rounded
/// to f32.
constexpr double kBiasRoundoff = 0x1p-22;

nn::DequantizeOp dequantizeOf(Operation *op, unsigned operand) {
  return op->getOperand(operand).getDefiningOp<nn::DequantizeOp>();
}

Value biasOf(Operation *op) {
  if (auto conv = dyn_cast<nn::ConvOp>(op))
    return conv.getBias();
  auto matmul = dyn_cast<nn::MatmulOp>(op);
  return matmul ? matmul.getBias() : Value();
}

int64_t outputChannelAxis(Operation *op) {
  if (auto conv = dyn_cast<nn::ConvOp>(op))
    return nn::ImageAxes::of(conv.getLayout()).channel;
  if (auto pool = dyn_cast<nn::PoolOp>(op))
    return nn::ImageAxes::of(pool.getLayout()).channel;
  return tensorType(op->getResult(0)).getRank() - 1;
}

int64_t weightsChannelAxis(Operation *op) {
  return isa<nn::ConvOp>(op) ? 0 : tensorType(op->getOperand(1)).getRank() - 1;
}

/// Whether each output channel sums over one input channel only.
bool keepsChannelsApart(Operation *op) {
  auto conv = dyn_cast<nn::ConvOp>(op);
  return conv ? tensorType(conv.getWeights()).getDimSize(1) == 1 : isa<nn::PoolOp>(op);
}

double largestSize(OpBuilder &builder, Value tensor, int64_t axis) {
  std::optional<Interval> bounds = boundsOf(sizesOf(builder, tensor.getLoc(), tensor)[axis]);
  return bounds ? static_cast<double>(bounds->max) : INT32_MAX;
}

/// The most terms in one sum.
double longestSum(OpBuilder &builder, Operation *op) {
  Value input = op->getOperand(0);
  if (auto conv = dyn_cast<nn::ConvOp>(op))
    return static_cast<double>(
        llvm::product_of(tensorType(conv.getWeights()).getShape().drop_front()));
  auto pool = dyn_cast<nn::PoolOp>(op);
  if (!pool)
    return largestSize(builder, input, tensorType(input).getRank() - 1);
  if (std::optional<ArrayRef<int64_t>> window = pool.getWindow())
    return static_cast<double>(llvm::product_of(*window));
  auto axes = nn::ImageAxes::of(pool.getLayout());
  return largestSize(builder, input, axes.height) * largestSize(builder, input, axes.width);
}

IntegerType narrowestSignedType(OpBuilder &builder, int64_t min, int64_t max) {
  unsigned bits = 8;
  while (!llvm::isIntN(bits, min) || !llvm::isIntN(bits, max))
    bits *= 2;
  return builder.getIntegerType(bits);
}

CenteredWeights centerActivations(OpBuilder &builder, nn::DequantizeOp dequantize, double terms) {
  Parameters parameters = Parameters::of(dequantize);
  auto [zeroPoint, min, max] = parameters.saturation();
  double magnitude = terms * static_cast<double>(std::max(zeroPoint - min, max - zeroPoint));
  Value stored = dequantize.getInput();
  if (!parameters.isUnsigned && zeroPoint == 0)
    return {stored, magnitude};

  Location loc = dequantize.getLoc();
  IntegerType type = narrowestSignedType(builder, min - zeroPoint, max - zeroPoint);
  BodyBuilder body(loc);
  Value x = body.read(stored, body.getMultiDimIdentityMap(tensorType(stored).getRank()));
  if (type != parameters.type)
    x = parameters.isUnsigned ? arith::ExtUIOp::create(body, loc, type, x).getResult()
                              : arith::ExtSIOp::create(body, loc, type, x).getResult();
  Value shift = arith::ConstantOp::create(
      body, loc, IntegerAttr::get(type, APInt(64, zeroPoint).trunc(type.getWidth())));
  return {
      body.finishGeneric(builder, arith::SubIOp::create(body, loc, x, shift), stored).getResult(0),
      magnitude};
}

/// The input's scale, for each output element.
Coefficient inputScale(Operation *op, const Parameters &input) {
  if (input.axis) {
    int64_t channels = tensorType(op->getResult(0)).getDimSize(*input.axis);
    int64_t multiplier = channels / std::ssize(input.scales);
    return {input.axis, llvm::map_to_vector(llvm::seq(channels), [&](int64_t channel) -> double {
              return input.scales[channel / multiplier];
            })};
  }
  return input.scales.front();
}

/// Splits a real bias into whole steps of `result.scale`, which it returns, and `result.offset`.
/// A channel whose steps exceed `room` keeps all of its bias in the offset.
std::vector<double> quantizeBias(Value bias, IntegerAccumulation &result, int64_t axis,
                                 double room) {
  std::vector<double> steps = numbersOf(bias);
  SmallVector<double> rests(steps.begin(), steps.end());
  for (auto [channel, step, rest] : llvm::enumerate(steps, rests)) {
    double real = step;
    step = std::nearbyint(real / result.scale[channel]);
    if (!(std::fabs(step) <= room)) {
      step = 0;
      continue;
    }
    rest = real - step * result.scale[channel];
    if (std::fabs(rest) <= kBiasRoundoff * std::fabs(real))
      rest = 0;
  }
  result.offset = Coefficient(axis, rests);
  return steps;
}

} // namespace

CenteredWeights centerConstant(OpBuilder &builder, Value stored, const Parameters &parameters,
                               int64_t channelAxis) {
  RankedTensorType type = tensorType(stored);
  ConstantData data = *ConstantData::of(stored);
  ElementCodec codec(parameters.type);
  int64_t run = StridedView::ofWhole(type.getShape()).strides[channelAxis];
  int64_t channels = type.getDimSize(channelAxis);
  auto forEachWeight = [&](auto visit) {
    for (int64_t i = 0, count = type.getNumElements(); i < count;)
      for (int64_t channel = 0; channel < channels; ++channel)
        for (int64_t end = i + run; i < end; ++i)
          visit(i, channel,
                static_cast<int64_t>(
                    codec.loadNumber(data.bytes().data(), i, parameters.isUnsigned)) -
                    parameters.zeroPoints[parameters.axis ? channel : 0]);
  };
  SmallVector<int64_t> magnitudes(std::max<int64_t>(channels, 1));
  int64_t min = 0;
  int64_t max = 0;
  forEachWeight([&](int64_t, int64_t channel, int64_t weight) {
    magnitudes[channel] += std::abs(weight);
    min = std::min(min, weight);
    max = std::max(max, weight);
  });
  auto magnitude = static_cast<double>(*llvm::max_element(magnitudes));
  IntegerType element = narrowestSignedType(builder, min, max);
  if (element == parameters.type &&
      llvm::all_of(parameters.zeroPoints, [](int64_t z) { return z == 0; }))
    return {stored, magnitude};
  ElementCodec centered(element);
  return {createConstantWith(builder, stored.getLoc(), type.clone(element),
                             [&](MutableArrayRef<char> bytes) {
                               forEachWeight([&](int64_t i, int64_t, int64_t weight) {
                                 centered.store(bytes.data(), i, {.integer = weight});
                               });
                             }),
          magnitude};
}

std::optional<std::string> whyNotInteger(nn::AccumulatingOpInterface op) {
  Parameters input = Parameters::of(dequantizeOf(op, 0));
  if (input.type.getWidth() > kWidestFactorBits)
    return llvm::formatv("its input has {0} bits, and an integer layer takes at most {1}",
                         input.type.getWidth(), kWidestFactorBits);
  if (input.axis && (*input.axis != outputChannelAxis(op) || !keepsChannelsApart(op)))
    return llvm::formatv(
        "its input is quantised along axis {0}, and an integer sum needs one scale", *input.axis);
  if (!llvm::all_equal(input.zeroPoints))
    return "its input has a zero point per channel, and an integer layer takes only one";
  if (isa<nn::PoolOp>(*op))
    return std::nullopt;

  Parameters weights = Parameters::of(dequantizeOf(op, 1));
  if (weights.type.getWidth() > kWidestFactorBits)
    return llvm::formatv("its weights have {0} bits, and an integer layer takes at most {1}",
                         weights.type.getWidth(), kWidestFactorBits);
  if (weights.axis && *weights.axis != weightsChannelAxis(op))
    return "its weights are quantised along another axis than the output channels";
  if (!llvm::all_equal(weights.zeroPoints) && !isConstant(dequantizeOf(op, 1).getInput()))
    return "its weights are not constant, and have a zero point per channel";
  if (Value bias = biasOf(op); bias && !isConstantOrDequantized(bias))
    return "its bias is not constant";
  // No kernel sums bytes in 64 bits, so floats are far faster.
  OpBuilder builder(op);
  if (input.type.isInteger(8) &&
      ShapedType::isDynamic(tensorType(op.getInput()).getShape().back()) &&
      kHeadroom * longestSum(builder, op) > kDeepestCentredSum && isa<nn::MatmulOp>(*op))
    return "its sums could overflow 32 bits at the largest sizes; --shape sets a bound";
  return std::nullopt;
}

IntegerAccumulation buildIntegerAccumulation(OpBuilder &builder, nn::AccumulatingOpInterface op) {
  Parameters input = Parameters::of(dequantizeOf(op, 0));
  int64_t channelAxis = outputChannelAxis(op);
  IntegerAccumulation result{{}, inputScale(op, input), 0};
  SmallVector<Value> operands{dequantizeOf(op, 0).getInput()};
  double magnitude = longestSum(builder, op);
  if (!isa<nn::PoolOp>(*op)) {
    nn::DequantizeOp dequantize = dequantizeOf(op, 1);
    Parameters parameters = Parameters::of(dequantize);
    CenteredWeights weights =
        isConstant(dequantize.getInput())
            ? centerConstant(builder, dequantize.getInput(), parameters, weightsChannelAxis(op))
            : centerActivations(builder, dequantize, magnitude);
    operands.push_back(weights.tensor);
    magnitude = weights.magnitude;
    result.scale = result.scale * Coefficient::ofScales(channelAxis, parameters.scales);
  }

  // The bound ignores the input's sign and zero point, which differ between targets.
  double products =
      kHeadroom * magnitude * static_cast<double>(llvm::maxUIntN(input.type.getWidth()));
  bool isNarrow = products <= INT32_MAX && (input.type.getWidth() <= 8 || isa<nn::PoolOp>(*op));
  Type accumulator = builder.getIntegerType(isNarrow ? 32 : 64);
  if (Value bias = biasOf(op)) {
    double room = (isNarrow ? INT32_MAX : 0x1p62) - products;
    operands.push_back(createConstantOfNumbers(builder, bias.getLoc(),
                                               tensorType(bias).clone(accumulator),
                                               quantizeBias(bias, result, channelAxis, room)));
  }
  operands.push_back(emptyLike(builder, op.getLoc(), op.getOutput(), accumulator));

  Operation *integer = builder.clone(*op);
  LayerTag::removeFrom(integer);
  for (Value operand : op->getOperands())
    if (operand.getDefiningOp<nn::DequantizeOp>())
      addSources(integer, operand.getLoc());
  integer->setOperands(operands);
  integer->getResult(0).setType(operands.back().getType());
  TypeSwitch<Operation *>(integer).Case<nn::ConvOp, nn::MatmulOp, nn::PoolOp>([&](auto typed) {
    typed.setInputUnsigned(input.isUnsigned);
    typed.setInputZeroPoint(input.zeroPoints.front());
  });
  noteDecision(op.getLoc(),
               llvm::formatv("sums in {0} with an input zero point of {1}, and folds its scales "
                             "into {2} of at most {3:e3}",
                             accumulator, input.zeroPoints.front(),
                             result.scale.axis() ? "a factor per channel" : "one factor",
                             result.scale.largestMagnitude()));
  result.sums = integer->getResult(0);
  return result;
}

} // namespace ferrule
