#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "graph/products/Passes.h"
#include "graph/products/Product.h"
#include "graph/quantize/IntegerAccumulation.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "ir/ByteSums.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERDYNAMICPRODUCTSPASS
#include "graph/products/Passes.h.inc"

namespace {

/// Weights as integers without a zero point, and the scale of each, which may be null.
struct ScaledWeights {
  Value integers;
  MappedValue scale;
};

std::optional<ScaledWeights> constantWeights(OpBuilder &builder, const Product &product) {
  auto dequantize = product.weights().getDefiningOp<nn::DequantizeOp>();
  if (!dequantize || !isConstant(dequantize.getInput()))
    return std::nullopt;
  QuantizationParameters parameters = QuantizationParameters::of(dequantize);
  int64_t axis = product.weightsChannelAxis();
  if (!parameters.type.isInteger(8) || parameters.axis.value_or(axis) != axis)
    return std::nullopt;
  auto type = RankedTensorType::get({std::ssize(parameters.scales)}, builder.getF32Type());
  return ScaledWeights{
      centerConstant(builder, dequantize.getInput(), parameters, axis).tensor,
      {createConstant<float>(builder, dequantize.getLoc(), type, parameters.scales),
       product.channelMap()}};
}

std::optional<ScaledWeights> computedWeights(OpBuilder &builder, const Product &product) {
  std::optional<Bytes> w = Bytes::behind(product.weights(), /*wantsUnsigned=*/false);
  if (!w || !product.canTakeAsWeights(*w))
    return std::nullopt;
  ScaledWeights weights{w->tensor};
  if (w->scale.value)
    weights.scale = {w->scale.value, w->scale.map.compose(product.weightsMap())};
  if (!w->zero.value && w->fixedZero == 0)
    return weights;
  // The form that `fit-integer-products` looks for: signed bytes less a signed byte.
  Location loc = product.weights().getLoc();
  Bytes zeros{w->zero.value, w->isZeroUnsigned};
  BodyBuilder body(loc);
  AffineMap identity = body.getMultiDimIdentityMap(tensorType(w->tensor).getRank());
  auto widened = [&](Value bytes, AffineMap map) -> Value {
    return arith::ExtSIOp::create(body, loc, body.getI16Type(), body.read(bytes, map));
  };
  Value zero = zeros.tensor ? widened(zeros.withSign(/*wantsUnsigned=*/false).tensor, w->zero.map)
                            : arith::ConstantIntOp::create(body, loc, w->fixedZero, 16);
  Value centred = arith::SubIOp::create(body, loc, widened(w->tensor, identity), zero);
  weights.integers = body.finishGeneric(builder, centred, w->tensor).getResult(0);
  return weights;
}

/// Gives the product the sources of what it reads through, which may be about to go.
void adoptSources(const Product &product) {
  Operation *op = product.layer();
  for (Value operand : {product.input(), product.weights()})
    if (isa<OpResult>(operand) && !isConstant(operand))
      addSources(op, operand.getLoc());
}

void lowerFloatProduct(const Product &product, const Bytes &x) {
  Operation *op = product.layer();
  OpBuilder builder(op);
  std::optional<ScaledWeights> w = constantWeights(builder, product);
  if (!w)
    w = computedWeights(builder, product);
  if (!w)
    return;
  if (product.depth() > kDeepestCentredSum)
    return recordDecline(op, op->getLoc(), "its sums could overflow 32 bits");
  adoptSources(product);
  Location loc = op->getLoc();
  Value sums = product.multiply(builder, x, w->integers, Value(), /*keepsZero=*/true);

  BodyBuilder body(loc);
  Value scale = arith::ConstantOp::create(body, loc, body.getF32FloatAttr(1));
  auto scaleBy = [&](Value factor) {
    scale = body.createOrFold<arith::MulFOp>(loc, factor, scale);
  };
  if (x.scale.value)
    scaleBy(body.read(x.scale.value, x.scale.map.compose(product.inputMap())));
  if (w->scale.value)
    scaleBy(body.read(w->scale.value, w->scale.map));
  Value sum = body.read(sums, product.outputMap());
  Value result = arith::SIToFPOp::create(body, loc, body.getF32Type(), sum);
  result = arith::MulFOp::create(body, loc, result, scale);
  if (Value bias = product.bias())
    result = arith::AddFOp::create(body, loc, result, body.read(bias, product.channelMap()));
  noteDecision(loc, "sums bytes in i32, and applies their scale and zero point to the sums");
  replaceLayer(op, body.finishGeneric(builder, result, sums).getResult(0));
}

struct LowerDynamicProducts : impl::LowerDynamicProductsPassBase<LowerDynamicProducts> {
  using Base::Base;

  void runOnOperation() override {
    editGraph(getOperation(), [&](Operation *op) {
      if (std::optional<Product> product = Product::of(op))
        lower(*product);
    });
  }

  void lower(const Product &product) {
    Type input = getElementTypeOrSelf(product.input());
    bool isCentred = input.isInteger(16) && product.layer().getAccumulatorType().isInteger(32) &&
                     product.layer().getInputZeroPoint() == 0 &&
                     !product.layer().getInputUnsigned() &&
                     tensorType(product.weights()).getElementTypeBitWidth() <= 16;
    if (!isCentred && (!input.isF32() || isConstant(product.weights())))
      return;
    std::optional<Bytes> x = Bytes::behind(product.input(), toUnsigned);
    if (!x || !product.canTakeAsInput(*x))
      return;
    if (!isCentred)
      return lowerFloatProduct(product, *x);
    OpBuilder builder(product.layer());
    replaceLayer(product.layer(), product.multiply(builder, *x, product.weights(), product.bias(),
                                                   /*keepsZero=*/true));
  }
};

} // namespace
} // namespace ferrule
