#include "dialect/Decisions.h"
#include "dialect/Sizes.h"
#include "dialect/Sources.h"
#include "graph/ConstantArrays.h"
#include "graph/Editing.h"
#include "graph/Elementwise.h"
#include "graph/Passes.h"
#include "graph/QuantizationParameters.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_KEEPWEIGHTSQUANTIZEDPASS
#include "graph/Passes.h.inc"

namespace {

constexpr int kSignBit = 128;

/// Unsigned bytes less 128.
Value toSigned(OpBuilder &builder, Value weights) {
  ArrayRef<char> bytes = ConstantData::of(weights)->bytes();
  return createConstantWith(
      builder, weights.getLoc(), tensorType(weights), [&](MutableArrayRef<char> flipped) {
        llvm::transform(bytes, flipped.begin(),
                        [](char byte) { return static_cast<char>(byte ^ kSignBit); });
      });
}

Value sumLastAxis(OpBuilder &builder, Location loc, Value input, AffineMap rows) {
  SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, input);
  sizes.pop_back();
  Value zero = arith::ConstantOp::create(builder, loc, builder.getF32FloatAttr(0));
  Value empty = tensor::EmptyOp::create(builder, loc, sizes, zero.getType());
  Value zeros = linalg::FillOp::create(builder, loc, zero, empty).getResult(0);
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  iterators.push_back(utils::IteratorType::reduction);
  auto add = [&](OpBuilder &inner, Location, ValueRange elements) {
    Value sum = arith::AddFOp::create(inner, loc, elements[1], elements[0]);
    linalg::YieldOp::create(inner, loc, sum);
  };
  return linalg::GenericOp::create(builder, loc, zeros.getType(), input, zeros,
                                   {builder.getMultiDimIdentityMap(iterators.size()), rows},
                                   iterators, add)
      .getResult(0);
}

void keepQuantized(nn::MatmulOp matmul) {
  auto dequantize = matmul.getWeights().getDefiningOp<nn::DequantizeOp>();
  if (!dequantize || !isConstant(dequantize.getInput()) || !matmul.getEpilogue().empty() ||
      dequantize.getType().getRank() != 2)
    return;
  QuantizationParameters parameters = QuantizationParameters::of(dequantize);
  if (!parameters.type.isInteger(8))
    return;
  if (parameters.axis == 0)
    return recordDecline(matmul, matmul.getLoc(),
                         "its weights become floats: their scale varies along the reduction");

  OpBuilder builder(matmul);
  Location loc = fuseSources({matmul.getLoc(), dequantize.getLoc()});
  Value weights = dequantize.getInput();
  SmallVector<double> zeroPoints(parameters.zeroPoints.begin(), parameters.zeroPoints.end());
  if (parameters.isUnsigned) {
    weights = toSigned(builder, weights);
    for (double &zeroPoint : zeroPoints)
      zeroPoint -= kSignBit;
  }
  AffineMap identity = builder.getMultiDimIdentityMap(tensorType(matmul.getResult()).getRank());
  AffineMap rows = identity.getMajorSubMap(identity.getNumResults() - 1);
  BodyBuilder body(loc);
  auto perColumn = [&](ArrayRef<double> numbers) {
    auto type = RankedTensorType::get({std::ssize(numbers)}, builder.getF32Type());
    return body.read(createConstantOfNumbers(builder, loc, type, numbers),
                     identity.getMinorSubMap(1));
  };
  // Before the product, so that its epilogue can read them.
  Value rowSums;
  if (llvm::any_of(zeroPoints, [](double zeroPoint) { return zeroPoint != 0; }))
    rowSums = sumLastAxis(builder, loc, matmul.getInput(), rows);
  Value sums =
      nn::MatmulOp::create(builder, loc, matmul.getInput(), weights, Value(), matmul.getOutput())
          .getResult();
  Value element = body.read(sums, identity);
  if (rowSums) {
    Value rowSum = body.read(rowSums, rows);
    Value excess = arith::MulFOp::create(body, loc, rowSum, perColumn(zeroPoints));
    element = arith::SubFOp::create(body, loc, element, excess);
  }
  element = arith::MulFOp::create(body, loc, element,
                                  perColumn(llvm::to_vector_of<double>(parameters.scales)));
  if (Value bias = matmul.getBias())
    element =
        arith::AddFOp::create(body, loc, element, body.read(bias, identity.getMinorSubMap(1)));
  noteDecision(loc, "multiplies floats by 8-bit weights, and scales the sums");
  replaceLayer(matmul, body.finishGeneric(builder, element, sums).getResult(0));
}

struct KeepWeightsQuantized : impl::KeepWeightsQuantizedPassBase<KeepWeightsQuantized> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      if (auto matmul = dyn_cast<nn::MatmulOp>(op))
        keepQuantized(matmul);
    });
  }
};

} // namespace
} // namespace ferrule
