#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "graph/quantize/Passes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/QuantizationParameters.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_KEEPWEIGHTSQUANTIZEDPASS
#include "graph/quantize/Passes.h.inc"

namespace {

/// Signed bytes, and what must still be taken from each column of them.
struct SignedWeights {
  Value tensor;
  SmallVector<float> zeroPoints;
};

/// Takes from each column as much of its zero point as leaves it within a signed byte.
SignedWeights center(OpBuilder &builder, Value stored, const QuantizationParameters &parameters) {
  ArrayRef<char> bytes = ConstantData::of(stored)->bytes();
  size_t columns = tensorType(stored).getDimSize(1);
  auto forEachWeight = [&](auto visit) {
    for (size_t row = 0; row < bytes.size(); row += columns)
      for (size_t column = 0; column < columns; ++column) {
        char byte = bytes[row + column];
        visit(row + column, column,
              parameters.isUnsigned ? int64_t{static_cast<uint8_t>(byte)}
                                    : int64_t{static_cast<int8_t>(byte)});
      }
  };
  SmallVector<int64_t> zeroPoints(parameters.zeroPoints.begin(), parameters.zeroPoints.end());
  zeroPoints.resize(columns, zeroPoints.front());
  if (!parameters.isUnsigned && llvm::all_of(zeroPoints, [](int64_t z) { return z == 0; }))
    return {stored, {}};

  SmallVector<int64_t> shifts = zeroPoints;
  forEachWeight([&](size_t, size_t column, int64_t weight) {
    shifts[column] = std::clamp(shifts[column], weight - INT8_MAX, weight - INT8_MIN);
  });
  SignedWeights result;
  result.tensor = createConstantWith(builder, stored.getLoc(), tensorType(stored),
                                     [&](MutableArrayRef<char> centered) {
                                       forEachWeight([&](size_t i, size_t column, int64_t weight) {
                                         centered[i] = static_cast<char>(weight - shifts[column]);
                                       });
                                     });
  if (shifts != zeroPoints)
    for (auto [zeroPoint, shift] : llvm::zip(zeroPoints, shifts))
      result.zeroPoints.push_back(static_cast<float>(zeroPoint - shift));
  return result;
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
  SignedWeights weights = center(builder, dequantize.getInput(), parameters);
  auto product = nn::MatmulOp::create(builder, loc, matmul.getInput(), weights.tensor, Value(),
                                      matmul.getOutput());
  if (!weights.zeroPoints.empty())
    product.setWeightZeroPoints(ArrayRef(weights.zeroPoints));
  Value sums = product.getResult();
  AffineMap identity = builder.getMultiDimIdentityMap(tensorType(sums).getRank());
  auto scalesType = RankedTensorType::get({std::ssize(parameters.scales)}, builder.getF32Type());
  Value scales = createConstant<float>(builder, loc, scalesType, parameters.scales);
  BodyBuilder body(loc);
  Value element = body.read(sums, identity);
  element =
      arith::MulFOp::create(body, loc, element, body.read(scales, identity.getMinorSubMap(1)));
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
