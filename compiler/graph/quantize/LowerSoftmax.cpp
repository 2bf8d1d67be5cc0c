#include "analysis/Bounds.h"
#include "analysis/Decisions.h"
#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "graph/quantize/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/QuantizationParameters.h"
#include "import/build/KnownValues.h"
#include "import/integer/Softmax.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_LOWERSOFTMAXPASS
#include "graph/quantize/Passes.h.inc"

namespace {

constexpr float kFinestShare = 0x1p-16F;

/// The generic that gives `value`, if it has `inputs` inputs and computes nothing but `Ops`, each
/// on the result of the one before.
template <typename... Ops> linalg::GenericOp computedBy(Value value, int64_t inputs) {
  auto op = value.getDefiningOp<linalg::GenericOp>();
  if (!op || op.getNumDpsInputs() != inputs)
    return {};
  auto steps = llvm::filter_to_vector(
      llvm::make_pointer_range(op.getBody()->without_terminator()),
      [](Operation *step) { return !step->hasTrait<OpTrait::ConstantLike>(); });
  size_t next = 0;
  if (steps.size() != sizeof...(Ops) || !(isa<Ops>(steps[next++]) && ...))
    return {};
  // The first step takes the inputs in their order, and each is used once.
  for (auto [i, argument] : llvm::enumerate(op.getBody()->getArguments().take_front(inputs)))
    if (!argument.hasOneUse() || (inputs == 2 && steps.front()->getOperand(i) != argument))
      return {};
  return op;
}

/// Whether the fold that `op` makes starts from `value`.
bool startsFrom(linalg::GenericOp op, double value) {
  auto fill = op.getOutputs().front().getDefiningOp<linalg::FillOp>();
  return fill && floatConstant(fill.value()) == value;
}

/// `exp(x - max(x)) * (1 / sum(exp(x - max(x))))`, as the importer builds it.
struct FloatSoftmax {
  Value input;
  importer::Integers axes;

  static std::optional<FloatSoftmax> of(Value result) {
    linalg::GenericOp product = computedBy<arith::MulFOp>(result, 2);
    if (!product)
      return std::nullopt;
    linalg::GenericOp powers = computedBy<arith::SubFOp, math::ExpOp>(product.getInputs()[0], 2);
    linalg::GenericOp inverse = computedBy<arith::DivFOp>(product.getInputs()[1], 1);
    if (!powers || !inverse ||
        !llvm::all_of(inverse.getIndexingMapsArray(),
                      [](AffineMap map) { return map.isIdentity(); }) ||
        floatConstant(yieldedBy(*inverse.getBody()).getDefiningOp()->getOperand(0)) != 1)
      return std::nullopt;
    Value x = powers.getInputs()[0];
    linalg::GenericOp most = computedBy<arith::MaximumFOp>(powers.getInputs()[1], 1);
    linalg::GenericOp sum = computedBy<arith::AddFOp>(inverse.getInputs()[0], 1);
    if (!most || !sum || most.getInputs()[0] != x || sum.getInputs()[0] != powers.getResult(0) ||
        !startsFrom(most, -INFINITY) || !startsFrom(sum, 0) ||
        most.getIndexingMaps() != sum.getIndexingMaps() ||
        !readsInPlace(product, product->getOpOperand(0)) ||
        powers.getIndexingMaps() != product.getIndexingMaps() ||
        !most.getIndexingMapsArray().front().isIdentity())
      return std::nullopt;
    FloatSoftmax softmax{x};
    AffineMap kept = most.getIndexingMapsArray().back();
    AffineMap broadcast = product.getIndexingMapsArray()[1];
    for (auto [axis, size] : llvm::enumerate(tensorType(x).getShape())) {
      if (!kept.isFunctionOfDim(axis))
        softmax.axes.push_back(static_cast<int64_t>(axis));
      AffineExpr loop = getAffineDimExpr(axis, x.getContext());
      if (size != 1 && kept.getResultPosition(loop) != broadcast.getResultPosition(loop))
        return std::nullopt;
    }
    return softmax;
  }
};

importer::DType dtypeOf(const QuantizationParameters &parameters) {
  using enum importer::DType;
  if (parameters.type.getWidth() == 8)
    return parameters.isUnsigned ? U8 : I8;
  return parameters.isUnsigned ? U16 : I16;
}

void lowerSoftmax(nn::QuantizeOp quantize) {
  std::optional<FloatSoftmax> softmax = FloatSoftmax::of(quantize.getInput());
  auto dequantize = softmax ? softmax->input.getDefiningOp<nn::DequantizeOp>() : nullptr;
  if (!dequantize)
    return;
  auto from = QuantizationParameters::of(dequantize);
  auto to = QuantizationParameters::of(quantize);
  if (from.axis || to.axis || from.type.getWidth() != 8 || !(from.scales.front() > 0) ||
      !llvm::is_contained({8U, 16U}, to.type.getWidth()) || !(to.scales.front() >= kFinestShare))
    return;

  importer::KnownValues known;
  importer::Function function{OpBuilder(quantize), {}, known};
  Location loc =
      fuseSources({quantize.getInput().getLoc(), dequantize.getLoc(), quantize.getLoc()});
  importer::Builder b(function, loc);
  importer::Tensor x{dtypeOf(from), {}, dequantize.getInput()};
  double classes = 1;
  for (auto [axis, size] : llvm::enumerate(sizesOf(function.builder, loc, x.value))) {
    int64_t most = boundsOf(size).value_or(Interval{0, INT32_MAX}).max;
    classes *= llvm::is_contained(softmax->axes, axis) ? static_cast<double>(most) : 1;
    x.shape.push_back(isa<Value>(size) ? b.sizeOfIndex(cast<Value>(size), most) : most);
  }
  if (classes > importer::ByteSoftmax::kMostClasses)
    return;
  noteDecision(loc, "takes its softmax in integers, as TensorFlow Lite does");
  importer::ByteSoftmax exact(b, x, softmax->axes, from.scales.front());
  replaceLayer(quantize, exact.shares(dtypeOf(to), to.scales.front(), to.saturation()).value);
}

struct LowerSoftmax : impl::LowerSoftmaxPassBase<LowerSoftmax> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      try {
        if (auto quantize = dyn_cast<nn::QuantizeOp>(op))
          lowerSoftmax(quantize);
      } catch (const importer::Refusal &refusal) {
        recordDecline(op, op->getLoc(), "its softmax stays in float: " + refusal.reason);
      }
    });
  }
};

} // namespace
} // namespace ferrule
