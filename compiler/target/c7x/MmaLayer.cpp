#include "target/c7x/MmaLayer.h"

#include "analysis/Bounds.h"
#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "target/Target.h"
#include "target/c7x/Wrappers.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::createStringError;

namespace ferrule {
namespace {

bool isPositive(int64_t size) { return size > 0; }

int64_t channelAxisOf(nn::AccumulatingOpInterface op) {
  auto conv = dyn_cast<nn::ConvOp>(*op);
  return conv ? nn::ImageAxes::of(conv.getLayout()).channel
              : tensorType(op.getOutput()).getRank() - 1;
}

} // namespace

int64_t largestCount(OpBuilder &builder, Value tensor) {
  int64_t count = 1;
  for (OpFoldResult size : sizesOf(builder, tensor.getLoc(), tensor))
    count *= boundsOf(size).value_or(Interval{}).max;
  return count;
}

void buildMmaEpilogue(nn::AccumulatingOpInterface op, Type accumulator, Type result) {
  Location loc = op.getLoc();
  ImplicitLocOpBuilder b(loc, op.getContext());
  Block *body = b.createBlock(&op.getEpilogue(), {}, accumulator, loc);
  Type wide = b.getI64Type();
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(b, wide, value);
  };
  Value sum = convertScalarToDtype(b, loc, body->getArgument(0), wide, /*isUnsignedCast=*/false);
  auto extra = [&]() -> Value {
    return arith::ExtUIOp::create(b, wide, body->addArgument(b.getI8Type(), loc));
  };
  bool hasExtras = !op.getExtras().empty();
  Value scale = hasExtras ? extra() : number(1);
  Value shift = hasExtras ? extra() : number(kProductShift);
  Value one = number(1);
  Value half = arith::ShRSIOp::create(b, arith::ShLIOp::create(b, one, shift), one);
  Value x = arith::AddIOp::create(b, arith::MulIOp::create(b, sum, scale), half);
  x = arith::ShRSIOp::create(b, x, shift);
  x = arith::MaxSIOp::create(b, x, number(llvm::minIntN(result.getIntOrFloatBitWidth())));
  x = arith::MinSIOp::create(b, x, number(llvm::maxIntN(result.getIntOrFloatBitWidth())));
  nn::YieldOp::create(b, arith::TruncIOp::create(b, result, x));
}

llvm::Expected<MmaLayer> MmaLayer::match(nn::AccumulatingOpInterface op) {
  MmaLayer layer;
  layer.op = op;
  for (auto step : {&MmaLayer::matchOperands, &MmaLayer::matchGeometry, &MmaLayer::matchRounding})
    if (llvm::Error error = (layer.*step)())
      return std::move(error);
  return layer;
}

llvm::Error MmaLayer::matchOperands() {
  auto conv = dyn_cast<nn::ConvOp>(*op);
  weights = op->getOperand(1);
  bias = conv ? conv.getBias() : cast<nn::MatmulOp>(*op).getBias();
  Type input = getElementTypeOrSelf(op.getInput());
  if (!input.isInteger(8) && !input.isInteger(16))
    return createStringError("its input is not 8-bit or 16-bit integers");
  bits = input.getIntOrFloatBitWidth();
  if (!isConstant(weights) || (bias && !isConstant(bias)))
    return createStringError("its weights are not constant");
  if (tensorType(weights).getElementTypeBitWidth() > bits)
    return createStringError("its weights, less their zero point, are wider than its input");
  if (bits == 8 && !op.getAccumulatorType().isInteger(32))
    return createStringError("its sums could overflow 32 bits");
  weightData = *ConstantData::of(weights);
  inputZeroPoint = op.getInputZeroPoint() + (op.getInputUnsigned() ? llvm::minIntN(bits) : 0);
  return llvm::Error::success();
}

llvm::Error MmaLayer::matchGeometry() {
  ArrayRef<int64_t> input = tensorType(op.getInput()).getShape();
  ArrayRef<int64_t> shape = tensorType(weights).getShape();
  ArrayRef<int64_t> result = tensorType(op.getOutput()).getShape();
  if (!llvm::all_of(llvm::concat<const int64_t>(input.drop_front(), result.drop_front(), shape),
                    isPositive) ||
      input.front() == 0)
    return createStringError("a size other than the batch is symbolic, or a size is zero");
  OpenPoints avoided = Target::of(op).avoided;
  auto conv = dyn_cast<nn::ConvOp>(*op);
  if (!conv) {
    if (shape.size() != 2)
      return createStringError("it has a batch of weights");
    source = {shape[0], shape[1]};
    return MmaGeometry::ofMatmul(shape[0], shape[1], bits, avoided).moveInto(mma);
  }
  nn::ImageAxes axes = nn::ImageAxes::of(conv.getLayout());
  source = {input[axes.channel], shape[0], conv.getGroups()};
  std::array<ImageAxis, 2> image{};
  for (auto [i, axis] : llvm::enumerate(std::array{axes.height, axes.width})) {
    dilations[i] = conv.getDilations()[i];
    source.kernel[i] = (shape[2 + i] - 1) * dilations[i] + 1;
    source.strides[i] = conv.getStrides()[i];
    source.isDilated |= source.kernel[i] != shape[2 + i];
    image[i] = {(input[axis] - 1) * conv.getInputDilations()[i] + 1, conv.getPads()[i],
                conv.getPads()[2 + i]};
  }
  return MmaGeometry::ofConv(source, image, bits, inputZeroPoint != 0, avoided).moveInto(mma);
}

llvm::Error MmaLayer::matchRounding() {
  Value sums = op->getResult(0);
  rounding = op.getEpilogue().empty() ? asElementwise(soleUser(sums)) : linalg::GenericOp();
  auto round = rounding ? yieldedBy(*rounding.getBody()).getDefiningOp<nn::RoundSaturateOp>()
                        : nn::RoundSaturateOp();
  if (!round)
    return createStringError("its result is not quantised, and the MMA gives only narrow integers");
  if (!round.getType().isInteger(bits))
    return createStringError("its input and its output differ in width");

  std::optional<ScaledSum> form = ScaledSum::ofIntegers(round.getValue());
  int64_t channelAxis = channelAxisOf(op);
  auto isTheSum = [&](OpOperand *input) {
    return input->get() == sums && readsInPlace(rounding, *input) &&
           form->terms[0].factors[0].getDefiningOp()->getOperand(0) ==
               rounding.getMatchingBlockArgument(input);
  };
  if (!form || form->terms.size() != 1 || form->terms[0].factors.size() != 1 ||
      form->axis().value_or(channelAxis) != channelAxis ||
      llvm::none_of(rounding.getDpsInputOperands(), isTheSum))
    return createStringError("more than a scale, a bias and a clamp come before it is quantised");

  output = round.getSaturation();
  // A range that both signs can hold has the same bits in either.
  isOutputUnsigned = output.max > llvm::maxIntN(bits);
  for (int64_t *value : {&output.zeroPoint, &output.min, &output.max})
    *value += isOutputUnsigned ? llvm::minIntN(bits) : 0;
  return scaleChannels(*form);
}

template <typename Visit> void MmaLayer::forEachWeight(int64_t channel, Visit visit) const {
  RankedTensorType type = tensorType(weights);
  bool isNarrow = type.getElementType().isInteger(8);
  auto at = [&](int64_t i) -> int64_t {
    return isNarrow ? weightData.as<int8_t>()[i] : weightData.as<int16_t>()[i];
  };
  ArrayRef<int64_t> shape = type.getShape();
  if (shape.size() == 2) {
    for (int64_t k = 0; k < shape[0]; ++k)
      visit(k, 0, 0, at(k * shape[1] + channel));
    return;
  }
  int64_t next = channel * shape[1] * shape[2] * shape[3];
  for (int64_t k = 0; k < shape[1]; ++k)
    for (int64_t y = 0; y < shape[2]; ++y)
      for (int64_t x = 0; x < shape[3]; ++x)
        visit(k, y * dilations[0], x * dilations[1], at(next++));
}

llvm::Error MmaLayer::scaleChannels(const ScaledSum &form) {
  std::vector<double> biases = bias ? numbersOf(bias) : std::vector<double>(source.outputChannels);
  for (int64_t c = 0; c < source.outputChannels; ++c) {
    int64_t sum = 0;
    int64_t magnitude = 0;
    forEachWeight(c, [&](int64_t, int64_t, int64_t, int64_t weight) {
      sum += weight;
      magnitude += std::abs(weight);
    });
    RealChannel real{form.terms[0].scale[c], form.offset[c] + static_cast<double>(output.zeroPoint),
                     biases[c] - static_cast<double>(inputZeroPoint * sum),
                     static_cast<double>(magnitude << (bits - 1))};
    std::optional<MmaChannel> channel = scaleForMma(real, output, bits);
    if (!channel)
      return createStringError(llvm::formatv(
          "no 7-bit scale, shift and bias come close enough to the scale {0:e2} of channel {1}",
          real.multiplier, c));
    channels.push_back(*channel);
    mma.call.errorUnits = std::max(mma.call.errorUnits, channel->error);
  }
  channels.resize(mma.shape.outputChannels);
  return llvm::Error::success();
}

Value MmaLayer::buildWeights(OpBuilder &builder, Location loc) const {
  const ConvGeometry &shape = mma.shape;
  int64_t depth = shape.inputChannels / shape.groups;
  auto type = RankedTensorType::get({shape.outputChannels, depth, shape.kernel[0], shape.kernel[1]},
                                    builder.getIntegerType(bits));
  size_t width = bits / 8;
  return createConstantWith(builder, loc, type, [&](MutableArrayRef<char> bytes) {
    for (int64_t c = 0; c < source.outputChannels; ++c) {
      if (channels[c].isConstant)
        continue;
      // Where groups are merged, each keeps its own block of the input channels.
      int64_t group = shape.groups == 1 ? c / (source.outputChannels / source.groups) : 0;
      int64_t first = c * depth + group * (source.inputChannels / source.groups);
      forEachWeight(c, [&](int64_t k, int64_t y, int64_t x, int64_t weight) {
        char *to = &bytes[(((first + k) * shape.kernel[0] + y) * shape.kernel[1] + x) * width];
        to[0] = static_cast<char>(weight);
        if (width == 2)
          to[1] = static_cast<char>(weight >> 8);
      });
    }
  });
}

Value MmaLayer::buildCall(OpBuilder &builder, Value input, nn::Layout layout,
                          ArrayRef<int64_t> pads, int64_t height, int64_t width) const {
  Location loc = fuseSources({op->getLoc(), rounding->getLoc()});
  Type element = builder.getIntegerType(bits);
  Type accumulator = builder.getIntegerType(4 * bits);
  auto perChannel = [&](Type type, int64_t MmaChannel::*field) {
    auto values = llvm::map_to_vector(
        channels, [&](const MmaChannel &channel) { return static_cast<double>(channel.*field); });
    return createConstantOfNumbers(builder, loc, RankedTensorType::get({std::ssize(values)}, type),
                                   values);
  };
  nn::ImageAxes axes = nn::ImageAxes::of(layout);
  SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, input);
  sizes[axes.channel] = builder.getIndexAttr(mma.shape.outputChannels);
  sizes[axes.height] = builder.getIndexAttr(height);
  sizes[axes.width] = builder.getIndexAttr(width);
  Value packed = buildWeights(builder, loc);
  Value biases = perChannel(accumulator, &MmaChannel::bias);
  SmallVector<Value> extras{perChannel(builder.getI8Type(), &MmaChannel::scale),
                            perChannel(builder.getI8Type(), &MmaChannel::shift)};
  Value empty = tensor::EmptyOp::create(builder, loc, sizes, element);

  auto conv = nn::ConvOp::create(builder, loc, input, packed, biases, empty, layout);
  conv.getExtrasMutable().assign(extras);
  AffineMap byChannel = AffineMap::get(4, 0, builder.getAffineDimExpr(axes.channel));
  conv.setExtraMapsAttr(builder.getAffineMapArrayAttr({byChannel, byChannel}));
  conv.setStrides(mma.shape.strides);
  conv.setPads(pads);
  conv.setGroups(mma.shape.groups);
  buildMmaEpilogue(conv, accumulator, element);

  LibraryCall call = mma.call;
  int64_t depth = tensorType(weights).getNumElements() / source.outputChannels;
  int64_t outputs = largestCount(builder, op->getResult(0));
  call.macs = outputs * depth;
  call.leastCycles =
      mma.shape.isDepthwise()
          ? leastDepthwiseCycles(outputs, bits)
          : source.groups * leastMmaCycles(source.outputChannels / source.groups, depth,
                                           outputs / source.outputChannels, bits);
  int64_t topBytes = pads[0] * tensorType(input).getDimSize(axes.width) * bits / 8;
  call.guardBytes = std::max(kLeastGuardBytes, topBytes);
  call.attachTo(conv);
  return conv.getResult();
}

} // namespace ferrule
