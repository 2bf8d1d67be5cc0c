#include "analysis/Decisions.h"
#include "graph/products/Passes.h"
#include "graph/products/Product.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "ir/ByteSums.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FITINTEGERPRODUCTSPASS
#include "graph/products/Passes.h.inc"

namespace {

/// Constant 16-bit weights as signed bytes, with a zero point only if `mayShift`.
std::optional<Bytes> narrowConstant(OpBuilder &builder, const Product &product, bool mayShift) {
  unsigned axis = product.weightsChannelAxis();
  std::optional<ShiftedBytes> shifted = ShiftedBytes::of(product.weights(), axis, mayShift);
  if (!shifted)
    return std::nullopt;
  Bytes w{shifted->tensor};
  if (llvm::all_of(shifted->shifts, [](int64_t shift) { return shift == 0; }))
    return w;
  auto zeros =
      llvm::map_to_vector(shifted->shifts, [](int64_t s) { return static_cast<int8_t>(-s); });
  auto type = RankedTensorType::get({std::ssize(zeros)}, builder.getI8Type());
  w.zero = {createConstant<int8_t>(builder, w.tensor.getLoc(), type, zeros),
            builder.getMultiDimIdentityMap(tensorType(w.tensor).getRank()).getSubMap(axis)};
  return w;
}

/// Whether `materialize-padding` can move the input's zero point into the bias.
bool foldsZeroPoint(const Product &product) {
  return isConstant(product.weights()) && (!product.bias() || isConstant(product.bias())) &&
         (isa<nn::ConvOp>(*product.layer()) || tensorType(product.weights()).getRank() == 2);
}

struct FitIntegerProducts : impl::FitIntegerProductsPassBase<FitIntegerProducts> {
  using Base::Base;

  void runOnOperation() override {
    editGraph(getOperation(), [&](Operation *op) {
      std::optional<Product> product = Product::of(op);
      if (product && getElementTypeOrSelf(product->input()).isInteger(8) &&
          product->layer().getAccumulatorType().isInteger(32))
        fit(*product);
    });
  }

  /// Null if the weights are best left as they are.
  std::optional<Bytes> narrowWeights(OpBuilder &builder, const Product &product) {
    if (!getElementTypeOrSelf(product.weights()).isInteger(16))
      return std::nullopt;
    bool mustNarrow = weightBits < 16 && product.depth() <= kDeepestByteSum;
    if (isConstant(product.weights()))
      return narrowConstant(builder, product, mustNarrow);
    std::optional<Bytes> w =
        mustNarrow ? Bytes::behind(product.weights(), /*wantsUnsigned=*/false) : std::nullopt;
    return w && product.canTakeAsWeights(*w) ? w : std::nullopt;
  }

  void fit(const Product &product) {
    nn::AccumulatingOpInterface op = product.layer();
    OpBuilder builder(op);
    auto conv = dyn_cast<nn::ConvOp>(*op);
    bool keepsZero =
        foldsZeroPoint(product) || (conv && conv.getInputDilations() != ArrayRef<int64_t>{1, 1});
    std::optional<Bytes> w = narrowWeights(builder, product);
    if (keepsZero && !w)
      return;
    Bytes x{product.input(), op.getInputUnsigned(), op.getInputZeroPoint()};
    if (!w || (!w->zero.value && w->fixedZero == 0)) {
      x = keepsZero ? x : x.withSign(toUnsigned);
      Value weights = w ? w->tensor : product.weights();
      return replaceLayer(op, product.multiply(builder, x, weights, product.bias(), keepsZero));
    }

    Location loc = op.getLoc();
    x = x.withSign(toUnsigned);
    MappedValue inputs = product.sumInputs(builder, x);
    // The bias was found to fit beside the true sums, which these are not.
    Value sums = product.multiply(builder, x, w->tensor, Value(), keepsZero);
    BodyBuilder body(loc);
    Value zero = w->readZero(body, loc, product.weightsMap());
    Value excess = arith::MulIOp::create(body, loc, zero, body.read(inputs.value, inputs.map));
    Value result = arith::SubIOp::create(body, loc, body.read(sums, product.outputMap()), excess);
    if (Value bias = product.bias())
      result = arith::AddIOp::create(body, loc, result, body.read(bias, product.channelMap()));
    noteDecision(loc, "keeps its weights in bytes, and takes their zero point from the sums");
    replaceLayer(op, body.finishGeneric(builder, result, sums).getResult(0));
  }
};

} // namespace
} // namespace ferrule
