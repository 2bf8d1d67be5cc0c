#include "analysis/Decisions.h"
#include "graph/fold/Passes.h"
#include "graph/support/Coefficient.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/HalfFloats.h"
#include "graph/support/LayerTag.h"
#include "graph/support/Movement.h"
#include "graph/support/SharedWeights.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FOLDINTOWEIGHTSPASS
#include "graph/fold/Passes.h.inc"

namespace {

/// Where the weights are computed at run time, nothing in the model's file limits the size of a new
/// bias.
constexpr int64_t kLargestNewBias = 1 << 16;

/// `x * scale + shift`.
struct Line {
  Coefficient scale, shift;

  [[nodiscard]] bool isConstant() const { return scale.is(0); }
  Line operator*(const Coefficient &factor) const { return {scale * factor, shift * factor}; }
  Line operator+(const Line &other) const { return {scale + other.scale, shift + other.shift}; }
};

std::optional<Line> combine(Operation &op, const Line &a, const Line &b) {
  if (isa<arith::AddFOp>(op))
    return a + b;
  if (isa<arith::SubFOp>(op))
    return a + b * -1;
  if (isa<arith::MulFOp>(op) && (a.isConstant() || b.isConstant()))
    return a.isConstant() ? b * a.shift : a * b.shift;
  if (isa<arith::DivFOp>(op) && b.isConstant())
    return a * b.shift.inverse();
  return std::nullopt;
}

/// The result of `op` as `a * x + b`, if `a` and `b` are finite and vary only along `axis`.
std::optional<Line> lineOf(linalg::GenericOp op, Value x, int64_t axis) {
  DenseMap<Value, Line> lines;
  for (OpOperand *input : op.getDpsInputOperands()) {
    Value element = op.getMatchingBlockArgument(input);
    if (input->get() == x) {
      lines[element] = {1, 0};
      continue;
    }
    auto constant = Coefficient::ofTensor(input->get(), op.getMatchingIndexingMap(input));
    if (!constant || constant->axis().value_or(axis) != axis)
      return std::nullopt;
    lines[element] = {0, *constant};
  }
  auto lineFor = [&](Value scalar) -> std::optional<Line> {
    if (std::optional<double> constant = floatConstant(scalar))
      return Line{0, *constant};
    return lines.contains(scalar) ? std::optional(lines[scalar]) : std::nullopt;
  };
  for (Operation &scalar : op.getBody()->without_terminator()) {
    if (scalar.getNumOperands() != 2)
      continue;
    std::optional<Line> a = lineFor(scalar.getOperand(0));
    std::optional<Line> b = lineFor(scalar.getOperand(1));
    if (std::optional<Line> line = a && b ? combine(scalar, *a, *b) : std::nullopt)
      lines[scalar.getResult(0)] = *line;
  }
  std::optional<Line> line = lineFor(yieldedBy(*op.getBody()));
  return line && std::isfinite(line->scale.largestMagnitude() + line->shift.largestMagnitude())
             ? line
             : std::nullopt;
}

Value scaleWeights(OpBuilder &builder, Value weights, int64_t axis, const Coefficient &scale) {
  RankedTensorType type = tensorType(weights);
  int64_t run = StridedView::ofWhole(type.getShape()).strides[axis];
  ConstantData data = *ConstantData::of(weights);
  return createConstantWith(builder, weights.getLoc(), type, [&](MutableArrayRef<char> bytes) {
    const float *from = data.as<float>().begin();
    auto *to = reinterpret_cast<float *>(bytes.data());
    while (from != data.as<float>().end())
      for (int64_t channel = 0; channel < type.getDimSize(axis); ++channel)
        for (int64_t i = 0; i < run; ++i)
          *to++ = static_cast<float>(*from++ * scale[channel]);
  });
}

template <typename Op>
void foldLine(Op op, linalg::GenericOp user, int64_t channelAxis, int64_t weightsAxis,
              bool isShared) {
  RankedTensorType type = tensorType(op.getResult());
  if (!op.getEpilogue().empty() || !type.getElementType().isF32() ||
      user.getResult(0).getType() != type || type.isDynamicDim(channelAxis) ||
      (op.getBias() && !isConstantOrDequantized(op.getBias())) ||
      (type.getDimSize(channelAxis) > kLargestNewBias && !isConstantOrDequantized(op.getWeights())))
    return;
  std::optional<Line> line = lineOf(user, op.getResult(), channelAxis);
  bool takesScale = isConstant(op.getWeights()) && getElementTypeOrSelf(op.getWeights()).isF32();
  if (!line || (!line->scale.is(1) && !takesScale))
    return;
  if (!line->scale.is(1) && isShared)
    return noteDecision(op.getLoc(), "keeps a scale out of its weights, which other layers share");
  if (!line->scale.is(1) && halfFloatOf(op.getWeights()))
    return noteDecision(op.getLoc(), "keeps a scale out of its weights, which are 16-bit floats");

  OpBuilder builder(op);
  if (!line->scale.is(1))
    op.getWeightsMutable().assign(scaleWeights(builder, op.getWeights(), weightsAxis, line->scale));
  int64_t channels = type.getDimSize(channelAxis);
  Value oldBias = op.getBias();
  std::vector<double> bias = oldBias ? numbersOf(oldBias) : std::vector<double>(channels);
  for (auto [channel, value] : llvm::enumerate(bias))
    value = value * line->scale[channel] + line->shift[channel];
  addSources(op, user.getLoc());
  for (Value constant :
       llvm::concat<const Value>(llvm::to_vector(user.getInputs()), ArrayRef(oldBias)))
    if (constant && constant.getDefiningOp<nn::DequantizeOp>())
      addSources(op, constant.getLoc());
  op.getBiasMutable().assign(
      createConstantOfNumbers(builder, op.getLoc(), type.clone({channels}), bias));
  noteDecision(op.getLoc(),
               llvm::formatv("folds a scale of at most {0:e3} into the weights, and a shift of at "
                             "most {1:e3} into the bias",
                             line->scale.largestMagnitude(), line->shift.largestMagnitude()));
  LayerTag::removeFrom(op);
  replaceLayer(user, op.getResult());
}

void foldScaleAndShift(linalg::GenericOp user, const SharedWeights &shared) {
  OpOperand *input = epilogueInput(user, /*throughChain=*/false);
  if (!input)
    return;
  if (auto conv = input->get().getDefiningOp<nn::ConvOp>())
    foldLine(conv, user, nn::ImageAxes::of(conv.getLayout()).channel, 0, shared.areSharedBy(conv));
  else if (auto matmul = input->get().getDefiningOp<nn::MatmulOp>())
    foldLine(matmul, user, tensorType(matmul.getResult()).getRank() - 1,
             tensorType(matmul.getWeights()).getRank() - 1, shared.areSharedBy(matmul));
}

/// Scaling a cache of keys would copy all of it on each run; scaling the product is an epilogue.
void sinkScaleOfWeights(nn::MatmulOp matmul) {
  linalg::GenericOp scaling = asElementwise(matmul.getWeights().getDefiningOp());
  if (!scaling || !scaling->hasOneUse() || scaling.getNumDpsInputs() != 1 ||
      !readsInPlace(scaling, scaling->getOpOperand(0)) || matmul.getBias() ||
      !matmul.getEpilogue().empty() || !getElementTypeOrSelf(scaling.getOperand(0)).isF32())
    return;
  std::optional<Line> line = lineOf(scaling, scaling.getOperand(0), /*axis=*/-1);
  if (!line || !line->shift.is(0) || line->isConstant())
    return;
  OpBuilder builder(matmul);
  auto product = cast<nn::MatmulOp>(builder.clone(*matmul));
  product.getWeightsMutable().assign(scaling.getOperand(0));
  LayerTag::removeFrom(product);
  BodyBuilder body(scaling.getLoc());
  Value sum = body.read(product.getResult(),
                        builder.getMultiDimIdentityMap(tensorType(product.getResult()).getRank()));
  Value scaled = body.inlineBody(*scaling.getBody(), sum);
  replaceLayer(matmul, body.finishGeneric(builder, scaled, product.getResult()).getResult(0));
}

/// Whether the convolution reads `border` as zero.
bool contributesNothing(nn::ConvOp conv, TypedAttr border) {
  if (auto real = dyn_cast<FloatAttr>(border))
    return real.getValue().isZero();
  return llvm::APSInt(cast<IntegerAttr>(border).getValue(), conv.getInputUnsigned()) ==
         conv.getInputZeroPoint();
}

void foldPadding(nn::ConvOp conv) {
  auto pad = conv.getInput().getDefiningOp<tensor::PadOp>();
  std::optional<Movement> movement = Movement::of(pad);
  if (!movement || !contributesNothing(conv, movement->border()) ||
      conv.getInputDilations() != ArrayRef<int64_t>{1, 1})
    return;
  auto axes = nn::ImageAxes::of(conv.getLayout());
  ArrayRef<int64_t> low = pad.getStaticLow();
  ArrayRef<int64_t> high = pad.getStaticHigh();
  SmallVector<int64_t> pads{low[axes.height], low[axes.width], high[axes.height], high[axes.width]};
  // A dynamic amount is negative too.
  if (pad.getPaddedDims()[axes.batch] || pad.getPaddedDims()[axes.channel] ||
      *llvm::min_element(pads) < 0)
    return;
  for (auto [amount, own] : llvm::zip(pads, conv.getPads()))
    amount += own;
  conv.setPads(pads);
  conv.getInputMutable().assign(pad.getSource());
  addSources(conv, pad.getLoc());
  eraseIfDead(pad);
  foldPadding(conv);
}

struct FoldIntoWeights : impl::FoldIntoWeightsPassBase<FoldIntoWeights> {
  void runOnOperation() override {
    SharedWeights shared(getOperation());
    editGraph(getOperation(), [&](Operation *op) {
      if (auto conv = dyn_cast<nn::ConvOp>(op))
        foldPadding(conv);
      else if (auto matmul = dyn_cast<nn::MatmulOp>(op))
        sinkScaleOfWeights(matmul);
      else if (linalg::GenericOp generic = asElementwise(op))
        foldScaleAndShift(generic, shared);
    });
  }
};

} // namespace
} // namespace ferrule
