// Builders, verifiers and effects of the graph operations.
#include "ir/NN.h"

#include "ir/Sequential.h"

#include "ir/BlockLayout.h"
#include "ir/Constants.h"
#include "ir/Projection.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;

namespace ferrule::nn {
namespace {

/// Integers this small survive the trip through f32 that rounding takes.
constexpr int64_t kSaturationReach = int64_t{1} << 22;

ShapedType shapeOf(Value value) { return cast<ShapedType>(value.getType()); }

bool disagree(int64_t a, int64_t b) {
  return !ShapedType::isDynamic(a) && !ShapedType::isDynamic(b) && a != b;
}

void addOutput(OperationState &state, Value output) {
  state.addOperands(output);
  state.addRegion();
  if (isa<TensorType>(output.getType()))
    state.addTypes(output.getType());
}

template <typename Op>
void addWeightedOperands(OperationState &state, Value input, Value weights, Value bias,
                         Value output) {
  state.addOperands({input, weights});
  if (bias)
    state.addOperands(bias);
  addOutput(state, output);
  state.getOrAddProperties<typename Op::Properties>().operandSegmentSizes = {1, 1, bias ? 1 : 0, 0,
                                                                             1};
}

LogicalResult verifyList(Operation *op, StringRef name, ArrayRef<int64_t> values, size_t count,
                         int64_t least) {
  if (values.size() != count || llvm::any_of(values, [&](int64_t v) { return v < least; }))
    return op->emitOpError() << "needs " << count << " " << name << " of at least " << least;
  return success();
}

template <typename Op> LogicalResult verifyWindow(Op op) {
  if (shapeOf(op.getInput()).getRank() != 4 || shapeOf(op.getOutput()).getRank() != 4)
    return op.emitOpError("needs an input and an output of rank 4");
  return success(succeeded(verifyList(op, "strides", op.getStrides(), 2, 1)) &&
                 succeeded(verifyList(op, "dilations", op.getDilations(), 2, 1)) &&
                 succeeded(verifyList(op, "pads", op.getPads(), 4, 0)));
}

template <typename Op> LogicalResult verifyBias(Op op, int64_t channels) {
  if (!op.getBias())
    return success();
  ShapedType bias = shapeOf(op.getBias());
  Type accumulator = op.getAccumulatorType();
  if (bias.getRank() != 1 || disagree(bias.getDimSize(0), channels) ||
      bias.getElementType() != accumulator)
    return op.emitOpError() << "needs one " << accumulator << " of bias per output channel";
  return success();
}

template <typename Op> LogicalResult verifyProductTypes(Op op, int64_t channels) {
  Type accumulator = op.getAccumulatorType();
  if (std::optional<Type> half = op.getWeightFloat()) {
    if (!isa<Float16Type, BFloat16Type>(*half) || !accumulator.isF32() ||
        !getElementTypeOrSelf(op.getInput()).isF32() ||
        !getElementTypeOrSelf(op.getWeights()).isSignlessInteger(16))
      return op.emitOpError("multiplies f32 by i16 weights that hold f16 or bf16");
    return verifyBias(op, channels);
  }
  for (Value factor : {Value(op.getInput()), Value(op.getWeights())}) {
    Type type = getElementTypeOrSelf(factor);
    // Floats may be multiplied by signed bytes.
    if (accumulator.isF32() && type.isSignlessInteger(8) && factor != op.getInput())
      continue;
    if (isa<FloatType>(accumulator) ? type != accumulator : !type.isSignlessInteger())
      return op.emitOpError() << "cannot accumulate " << type << " in " << accumulator;
  }
  return verifyBias(op, channels);
}

template <typename Op> LogicalResult verifyQuantization(Op op, Value real, Value integer) {
  ShapedType type = shapeOf(real);
  if (!type.getElementType().isF32() || !getElementTypeOrSelf(integer).isSignlessInteger() ||
      failed(verifyCompatibleShape(type, integer.getType())))
    return op.emitOpError("converts between f32 and integers of one shape");
  int64_t count = 1;
  if (std::optional<int64_t> axis = op.getAxis()) {
    if (*axis < 0 || *axis >= type.getRank())
      return op.emitOpError() << "axis " << *axis << " is outside rank " << type.getRank();
    count = type.getDimSize(*axis);
  }
  if (std::ssize(op.getScales()) != count || std::ssize(op.getZeroPoints()) != count)
    return op.emitOpError() << "needs " << count << " scales and zero points";
  return success();
}

/// An elementwise operation on the input of `op`. `body` is given the element, its scale, and its
/// zero point as f32, or null where every element has the first zero point.
template <typename Op>
Value buildWithParameters(OpBuilder &builder, Op op,
                          function_ref<Value(OpBuilder &, Value, Value, Value)> body) {
  Location loc = op.getLoc();
  unsigned rank = op.getType().getRank();
  AffineMap identity = builder.getMultiDimIdentityMap(rank);
  SmallVector<Value> inputs{op.getInput()};
  SmallVector<AffineMap> maps{identity};
  auto addPerAxis = [&](ArrayRef<float> values) {
    auto type = RankedTensorType::get({std::ssize(values)}, builder.getF32Type());
    inputs.push_back(createConstant(builder, loc, type, values));
    maps.push_back(identity.getSubMap(static_cast<unsigned>(op.getAxis().value_or(0))));
  };
  if (op.getAxis())
    addPerAxis(op.getScales());
  if (!llvm::all_equal(op.getZeroPoints()))
    addPerAxis(SmallVector<float>(op.getZeroPoints()));
  maps.push_back(identity);
  SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
  auto buildBody = [&](OpBuilder &inner, Location, ValueRange elements) {
    Value scale =
        inputs.size() > 1
            ? elements[1]
            : arith::ConstantOp::create(inner, loc, inner.getF32FloatAttr(op.getScales()[0]));
    Value zeroPoint = inputs.size() > 2 ? elements[2] : Value();
    linalg::YieldOp::create(inner, loc, body(inner, elements[0], scale, zeroPoint));
  };
  return linalg::GenericOp::create(builder, loc, op.getType(), inputs, op.getOutput(), maps,
                                   iterators, buildBody)
      .getResult(0);
}

int64_t sharedZeroPoint(ArrayRef<int64_t> zeroPoints) {
  return zeroPoints.empty() || !llvm::all_equal(zeroPoints) ? 0 : zeroPoints.front();
}

} // namespace

Saturation Saturation::toType(unsigned bits, bool isUnsigned, int64_t zeroPoint) {
  if (isUnsigned)
    return {zeroPoint, 0, static_cast<int64_t>(llvm::maxUIntN(bits))};
  return {zeroPoint, llvm::minIntN(bits), llvm::maxIntN(bits)};
}

int64_t Saturation::apply(float value) const {
  auto low = static_cast<float>(min - zeroPoint);
  auto high = static_cast<float>(max - zeroPoint);
  return std::llrint(std::fmin(std::fmax(value, low), high)) + zeroPoint;
}

void addDestinationStyleEffects(Operation *op,
                                SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  auto destinationStyle = cast<DestinationStyleOpInterface>(op);
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    if (destinationStyle.isDpsInit(&operand))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

LogicalResult verifyEpilogue(Operation *operation) {
  auto op = cast<AccumulatingOpInterface>(operation);
  SmallVector<AffineMap> maps = op.getExtraMapList();
  if (maps.size() != op.getExtras().size())
    return op.emitOpError("needs one map per extra operand");
  if (op.getEpilogue().empty())
    return maps.empty() ? success() : op.emitOpError("has extra operands but no epilogue");

  Block &body = op.getEpilogue().front();
  if (body.getNumArguments() != maps.size() + 1)
    return op.emitOpError("epilogue must take the accumulator and one element per extra operand");
  for (auto [extra, map, element] :
       llvm::zip(op.getExtras(), maps, body.getArguments().drop_front())) {
    if (map.getNumDims() != shapeOf(op.getOutput()).getRank() ||
        map.getNumResults() != shapeOf(extra).getRank() || !isProjection(map))
      return op.emitOpError("each extra map must project an output index onto its operand");
    if (element.getType() != getElementTypeOrSelf(extra))
      return op.emitOpError("epilogue argument does not match its operand's element type");
  }
  auto yield = body.empty() ? YieldOp() : dyn_cast<YieldOp>(body.back());
  if (!yield || yield.getValue().getType() != getElementTypeOrSelf(op.getOutput()))
    return op.emitOpError("epilogue must yield the output's element type");
  return success();
}

void ConvOp::build(OpBuilder &builder, OperationState &state, Value input, Value weights,
                   Value bias, Value output, Layout layout) {
  addWeightedOperands<ConvOp>(state, input, weights, bias, output);
  state.getOrAddProperties<Properties>().layout = LayoutAttr::get(builder.getContext(), layout);
}

LogicalResult ConvOp::verify() {
  if (failed(verifyWindow(*this)) ||
      failed(verifyList(*this, "input dilations", getInputDilations(), 2, 1)))
    return failure();
  ShapedType weights = shapeOf(getWeights());
  if (weights.getRank() != 4 || !weights.hasStaticShape())
    return emitOpError("needs weights of a static shape and rank 4");
  ImageAxes axes = ImageAxes::of(getLayout());
  ShapedType input = shapeOf(getInput());
  ShapedType output = shapeOf(getOutput());
  if (getGroups() < 1 || weights.getDimSize(0) % getGroups() != 0 ||
      disagree(input.getDimSize(axes.channel), weights.getDimSize(1) * getGroups()) ||
      disagree(output.getDimSize(axes.channel), weights.getDimSize(0)))
    return emitOpError() << "channels do not match the weights in " << getGroups() << " groups";
  for (auto [i, axis] : llvm::enumerate(std::array{axes.height, axes.width})) {
    if (input.isDynamicDim(axis))
      continue;
    int64_t padded =
        (input.getDimSize(axis) - 1) * getInputDilations()[i] + 1 + getPads()[i] + getPads()[i + 2];
    int64_t reach = (weights.getDimSize(2 + i) - 1) * getDilations()[i] + 1;
    int64_t expected = llvm::divideFloorSigned(padded - reach, getStrides()[i]) + 1;
    if (disagree(output.getDimSize(axis), expected))
      return emitOpError() << "output dimension " << axis << " must be " << expected;
  }
  return verifyProductTypes(*this, weights.getDimSize(0));
}

void MatmulOp::build(OpBuilder &, OperationState &state, Value input, Value weights, Value bias,
                     Value output) {
  addWeightedOperands<MatmulOp>(state, input, weights, bias, output);
}

LogicalResult MatmulOp::verify() {
  ArrayRef<int64_t> input = shapeOf(getInput()).getShape();
  ArrayRef<int64_t> weights = shapeOf(getWeights()).getShape();
  ArrayRef<int64_t> output = shapeOf(getOutput()).getShape();
  size_t rank = output.size();
  if (rank < 2 || input.size() != rank || (weights.size() != 2 && weights.size() != rank))
    return emitOpError("needs an input of the output's rank, and weights of that rank or rank 2");
  if (disagree(input.back(), weights.end()[-2]) || disagree(weights.back(), output.back()) ||
      disagree(input[rank - 2], output[rank - 2]))
    return emitOpError("matrix sizes do not agree");
  for (ArrayRef<int64_t> operand : {input, weights})
    for (auto [size, expected] : llvm::zip(operand.drop_back(2), output))
      if (size != 1 && disagree(size, expected))
        return emitOpError("batch dimensions do not broadcast");
  if (std::optional<ArrayRef<float>> zeroPoints = getWeightZeroPoints();
      zeroPoints && (std::ssize(*zeroPoints) != output.back() || !getAccumulatorType().isF32() ||
                     !getElementTypeOrSelf(getWeights()).isInteger(8)))
    return emitOpError(
        "takes a zero point for each column, of 8-bit weights that are summed in f32");
  return verifyProductTypes(*this, output.back());
}

void BlockMatmulOp::build(OpBuilder &, OperationState &state, Value input, Value weights,
                          Value bias, Value output, BlockFormatAttr format) {
  addWeightedOperands<BlockMatmulOp>(state, input, weights, bias, output);
  state.getOrAddProperties<Properties>().format = format;
}

LogicalResult BlockMatmulOp::verify() {
  ShapedType input = shapeOf(getInput());
  ShapedType output = shapeOf(getOutput());
  if (!input.getElementType().isF32() || !getAccumulatorType().isF32())
    return emitOpError("multiplies and sums f32");
  if (input.getRank() < 2 || input.getShape().back() <= 0 ||
      failed(verifyCompatibleShape(input.getShape().drop_back(), output.getShape().drop_back())) ||
      output.getShape().back() <= 0)
    return emitOpError("needs equal rows in its input and its output, each of a static length");
  int64_t columns = output.getShape().back();
  SmallVector<int64_t> bytes = BlockLayout(getFormat()).shapeFor(input.getShape().back(), columns);
  if (shapeOf(getWeights()).getShape() != ArrayRef(bytes) ||
      !getElementTypeOrSelf(getWeights()).isSignlessInteger(8))
    return emitOpError() << "needs weights of " << bytes << " bytes";
  return verifyBias(*this, columns);
}

void PoolOp::build(OpBuilder &builder, OperationState &state, Value input, Value output,
                   PoolKind kind, Layout layout) {
  state.addOperands(input);
  addOutput(state, output);
  auto &properties = state.getOrAddProperties<Properties>();
  properties.kind = PoolKindAttr::get(builder.getContext(), kind);
  properties.layout = LayoutAttr::get(builder.getContext(), layout);
}

LogicalResult PoolOp::verify() {
  std::optional<ArrayRef<int64_t>> window = getWindow();
  if (failed(verifyWindow(*this)) ||
      (window && failed(verifyList(*this, "window sizes", *window, 2, 1))))
    return failure();
  ImageAxes axes = ImageAxes::of(getLayout());
  for (unsigned axis : {axes.batch, axes.channel})
    if (disagree(shapeOf(getInput()).getDimSize(axis), shapeOf(getOutput()).getDimSize(axis)))
      return emitOpError("must keep the batch and the channels");
  Type element = getElementTypeOrSelf(getInput());
  bool widens = getKind() == PoolKind::Sum && element.isSignlessInteger();
  if (widens ? !getAccumulatorType().isSignlessInteger() : getAccumulatorType() != element)
    return emitOpError() << "cannot accumulate " << element << " in " << getAccumulatorType();
  return success();
}

void ConvOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addDestinationStyleEffects(*this, effects);
}
void MatmulOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addDestinationStyleEffects(*this, effects);
}
void BlockMatmulOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addDestinationStyleEffects(*this, effects);
}
void PoolOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addDestinationStyleEffects(*this, effects);
}

LogicalResult QuantizeOp::verify() { return verifyQuantization(*this, getInput(), getOutput()); }
LogicalResult DequantizeOp::verify() { return verifyQuantization(*this, getOutput(), getInput()); }

Value QuantizeOp::expand(OpBuilder &builder) {
  Location loc = getLoc();
  Type type = getType().getElementType();
  Saturation saturation = Saturation::toType(type.getIntOrFloatBitWidth(), getIsUnsigned(),
                                             sharedZeroPoint(getZeroPoints()));
  return buildWithParameters(builder, *this, [&](OpBuilder &b, Value x, Value scale, Value zero) {
    x = arith::DivFOp::create(b, loc, x, scale);
    if (zero)
      x = arith::AddFOp::create(b, loc, math::RoundEvenOp::create(b, loc, x), zero);
    return RoundSaturateOp::create(b, loc, type, x, saturation).getResult();
  });
}

Value DequantizeOp::expand(OpBuilder &builder) {
  Location loc = getLoc();
  int64_t shared = sharedZeroPoint(getZeroPoints());
  return buildWithParameters(builder, *this, [&](OpBuilder &b, Value x, Value scale, Value zero) {
    x = getIsUnsigned() ? arith::UIToFPOp::create(b, loc, b.getF32Type(), x).getResult()
                        : arith::SIToFPOp::create(b, loc, b.getF32Type(), x).getResult();
    if (shared != 0)
      zero = arith::ConstantOp::create(b, loc, b.getF32FloatAttr(static_cast<float>(shared)));
    if (zero)
      x = arith::SubFOp::create(b, loc, x, zero);
    return arith::MulFOp::create(b, loc, x, scale).getResult();
  });
}

LogicalResult DequantizeBlocksOp::verify() {
  SmallVector<int64_t> shape(getType().getShape());
  if (getInput().getType().getShape() != ArrayRef(shape))
    return emitOpError("keeps the shape of its input");
  if (getAxis() < 0 || getAxis() >= std::ssize(shape) || getBlockSize() < 1)
    return emitOpError("needs an axis of its input, and a positive block size");
  shape[getAxis()] = llvm::divideCeilSigned(shape[getAxis()], getBlockSize());
  if (getScales().getType().getShape() != ArrayRef(shape) ||
      getZeroPoints().getType() != getScales().getType())
    return emitOpError() << "needs scales and zero points of shape " << shape;
  return success();
}

Value DequantizeBlocksOp::expand(OpBuilder &builder) {
  int64_t rank = getType().getRank();
  SmallVector<AffineMap> maps(2, builder.getMultiDimIdentityMap(rank));
  SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
  auto buildBody = [&](OpBuilder &inner, Location loc, ValueRange elements) {
    ImplicitLocOpBuilder b(loc, inner);
    auto block = llvm::map_to_vector(
        llvm::seq(rank), [&](int64_t axis) -> Value { return linalg::IndexOp::create(b, axis); });
    block[getAxis()] = arith::DivSIOp::create(b, block[getAxis()],
                                              arith::ConstantIndexOp::create(b, getBlockSize()));
    Value x = convertScalarToDtype(b, loc, elements[0], b.getF32Type(), getIsUnsigned());
    x = arith::SubFOp::create(b, x, tensor::ExtractOp::create(b, getZeroPoints(), block));
    x = arith::MulFOp::create(b, x, tensor::ExtractOp::create(b, getScales(), block));
    linalg::YieldOp::create(b, x);
  };
  return linalg::GenericOp::create(builder, getLoc(), getType(), getInput(), getOutput(), maps,
                                   iterators, buildBody)
      .getResult(0);
}

LogicalResult CompositeOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody()->getTerminator());
  if (!yield || yield.getValue().getType() != getType())
    return emitOpError("must yield its result");
  return success();
}

void CompositeOp::inlineBody(RewriterBase &rewriter) {
  auto yield = cast<YieldOp>(getBody()->getTerminator());
  Value result = yield.getValue();
  rewriter.eraseOp(yield);
  rewriter.inlineBlockBefore(getBody(), *this);
  rewriter.replaceOp(*this, result);
}

LogicalResult RoundSaturateOp::verify() {
  if (!getElementTypeOrSelf(getValue()).isF32())
    return emitOpError("rounds f32");
  if (getMin() > getMax() || getZeroPoint() - getMin() > kSaturationReach ||
      getMax() - getZeroPoint() > kSaturationReach)
    return emitOpError("needs ordered bounds within 2^22 of the zero point");
  return success();
}

LogicalResult RescaleOp::verify() {
  if (!getElementTypeOrSelf(getType()).isInteger(32) ||
      (getValue().getType() != getType() && !getValue().getType().isInteger(64)))
    return emitOpError("takes an i32 or an i64 to an i32");
  if (getMin() > getMax() || !llvm::isInt<32>(getMin()) || !llvm::isInt<32>(getMax()))
    return emitOpError("needs ordered bounds of 32 bits");
  return success();
}

LogicalResult SequentialOp::verify() {
  auto standsFor = [](Type argument, Type operand) {
    auto buffer = dyn_cast<MemRefType>(argument);
    return buffer && buffer.getElementType() == getElementTypeOrSelf(operand) &&
           buffer.getRank() == cast<ShapedType>(operand).getRank();
  };
  if (!llvm::equal(getBody()->getArgumentTypes(), getOperandTypes(), standsFor))
    return emitOpError("needs a buffer for each operand as the arguments of its body");
  return success();
}

void SequentialOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addDestinationStyleEffects(*this, effects);
  for (OpOperand &output : getOutputsMutable())
    if (isa<MemRefType>(output.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &output);
}

} // namespace ferrule::nn
