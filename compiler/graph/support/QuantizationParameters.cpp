#include "graph/support/QuantizationParameters.h"

#include "analysis/Sizes.h"

using namespace mlir;

namespace ferrule {
namespace {

QuantizationParameters normalized(QuantizationParameters parameters) {
  if (llvm::all_equal(parameters.scales) && llvm::all_equal(parameters.zeroPoints)) {
    parameters.axis.reset();
    parameters.scales.resize(1, 1);
    parameters.zeroPoints.resize(1);
  }
  return parameters;
}

template <typename Op> QuantizationParameters read(Op op, Value integers) {
  return normalized({cast<IntegerType>(getElementTypeOrSelf(integers)), op.getIsUnsigned(),
                     op.getAxis(), llvm::to_vector<1>(op.getScales()),
                     llvm::to_vector<1>(op.getZeroPoints())});
}

template <typename Op>
Value build(const QuantizationParameters &parameters, OpBuilder &builder, Location loc, Value input,
            Type element) {
  Value output = emptyLike(builder, loc, input, element);
  IntegerAttr axis;
  if (parameters.axis)
    axis = builder.getIntegerAttr(builder.getIntegerType(64, /*isSigned=*/true), *parameters.axis);
  return Op::create(builder, loc, output.getType(), input, output, parameters.scales,
                    parameters.zeroPoints, axis, parameters.isUnsigned);
}

} // namespace

QuantizationParameters QuantizationParameters::of(nn::QuantizeOp op) {
  return read(op, op.getResult());
}

QuantizationParameters QuantizationParameters::of(nn::DequantizeOp op) {
  return read(op, op.getInput());
}

nn::Saturation QuantizationParameters::saturation() const {
  return nn::Saturation::toType(type.getWidth(), isUnsigned, zeroPoints.front());
}

QuantizationParameters QuantizationParameters::select(int64_t newAxis,
                                                      ArrayRef<int64_t> channels) const {
  QuantizationParameters selected{type, isUnsigned, newAxis, {}, {}};
  for (int64_t channel : channels) {
    selected.scales.push_back(scales[axis ? channel : 0]);
    selected.zeroPoints.push_back(zeroPoints[axis ? channel : 0]);
  }
  return normalized(selected);
}

Value QuantizationParameters::quantize(OpBuilder &builder, Location loc, Value reals) const {
  return build<nn::QuantizeOp>(*this, builder, loc, reals, type);
}

Value QuantizationParameters::dequantize(OpBuilder &builder, Location loc, Value integers) const {
  return build<nn::DequantizeOp>(*this, builder, loc, integers, builder.getF32Type());
}

} // namespace ferrule
