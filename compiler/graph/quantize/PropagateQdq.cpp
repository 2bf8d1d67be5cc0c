#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "graph/quantize/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Movement.h"
#include "graph/support/QuantizationParameters.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_PROPAGATEQDQPASS
#include "graph/quantize/Passes.h.inc"

namespace {

using Parameters = QuantizationParameters;

/// Wider integers do not all survive the trip through f32.
constexpr unsigned kWidestExactBits = 16;

TypedAttr quantizeBorder(const Parameters &parameters, TypedAttr border) {
  auto value = static_cast<float>(cast<FloatAttr>(border).getValueAsDouble());
  int64_t integer = parameters.saturation().apply(value / parameters.scales[0]);
  return IntegerAttr::get(parameters.type, APInt(64, integer).trunc(parameters.type.getWidth()));
}

bool representsExactly(const Parameters &parameters, TypedAttr border) {
  auto value = static_cast<float>(cast<FloatAttr>(border).getValueAsDouble());
  nn::Saturation saturation = parameters.saturation();
  int64_t steps = saturation.apply(value / parameters.scales[0]) - saturation.zeroPoint;
  return static_cast<float>(steps) * parameters.scales[0] == value;
}

/// Whether one integer stands for the pad's border in every channel.
bool hasOneBorder(const Parameters &parameters, TypedAttr border) {
  return !parameters.axis ||
         (cast<FloatAttr>(border).getValue().isZero() && llvm::all_equal(parameters.zeroPoints));
}

/// `move(dequantize(x))` becomes `dequantize(move(x))`.
void sinkDequantize(Operation *op, const Movement &movement) {
  std::optional<Parameters> parameters;
  SmallVector<Value> integers;
  SmallVector<Location> sources;
  for (OpOperand *use : movement.sources()) {
    auto dequantize = use->get().getDefiningOp<nn::DequantizeOp>();
    if (!dequantize || (parameters && *parameters != Parameters::of(dequantize)))
      return;
    parameters = Parameters::of(dequantize);
    integers.push_back(dequantize.getInput());
    sources.push_back(dequantize.getLoc());
  }
  TypedAttr border = movement.border();
  if ((border || isa<nn::PoolOp>(op)) && parameters->type.getWidth() > kWidestExactBits)
    return;
  if (border && !(hasOneBorder(*parameters, border) && representsExactly(*parameters, border)))
    return;
  if (parameters->axis) {
    std::optional<Movement::AxisImage> image = movement.follow(*parameters->axis);
    if (!image || image->sourceIndices.empty())
      return;
    parameters = parameters->select(image->axis, image->sourceIndices);
  }
  OpBuilder builder(op);
  Value moved = movement.rebuild(builder, integers, parameters->isUnsigned,
                                 border ? quantizeBorder(*parameters, border) : TypedAttr());
  replaceLayer(op, parameters->dequantize(builder, fuseSources(sources), moved));
}

/// The parameters that quantise source `number` of `op` as `after` quantises its result.
std::optional<Parameters> parametersBefore(Operation *op, const Movement &movement, size_t number,
                                           const Parameters &after) {
  if (!after.axis)
    return after;
  auto sizeOf = [&](size_t source, int64_t axis) {
    return tensorType(movement.sources()[source]->get()).getDimSize(axis);
  };
  if (auto concat = dyn_cast<tensor::ConcatOp>(op);
      concat && static_cast<int64_t>(concat.getDim()) == *after.axis) {
    int64_t first = 0;
    for (size_t earlier = 0; earlier < number; ++earlier)
      first += sizeOf(earlier, *after.axis);
    int64_t size = sizeOf(number, *after.axis);
    if (size <= 0)
      return std::nullopt;
    return after.select(*after.axis, llvm::to_vector(llvm::seq(first, first + size)));
  }
  RankedTensorType source = tensorType(movement.sources()[number]->get());
  for (auto [axis, size] : llvm::enumerate(source.getShape())) {
    std::optional<Movement::AxisImage> image = size > 0 ? movement.follow(axis) : std::nullopt;
    if (!image || image->axis != *after.axis)
      continue;
    SmallVector<int64_t> inverse(size);
    for (auto [index, sourceIndex] : llvm::enumerate(image->sourceIndices))
      inverse[sourceIndex] = index;
    Parameters before = after.select(axis, inverse);
    if (before.select(image->axis, image->sourceIndices) == after)
      return before;
  }
  return std::nullopt;
}

/// An earlier quantize that gives the same integers as `op`, or null.
nn::QuantizeOp earlierTwin(nn::QuantizeOp op) {
  for (Operation *user : op.getInput().getUsers()) {
    auto twin = dyn_cast<nn::QuantizeOp>(user);
    if (twin && twin->getBlock() == op->getBlock() && twin->isBeforeInBlock(op) &&
        Parameters::of(twin) == Parameters::of(op))
      return twin;
  }
  return {};
}

/// `quantize(move(x))` becomes `move(quantize(x))`, again and again, until it meets arithmetic or
/// the dequantize that it undoes.
void hoistQuantize(nn::QuantizeOp op) {
  Parameters parameters = Parameters::of(op);
  Operation *producer = op.getInput().getDefiningOp();
  if (auto dequantize = dyn_cast_or_null<nn::DequantizeOp>(producer);
      dequantize && Parameters::of(dequantize) == parameters)
    return bypassLayer(op, dequantize.getInput(), fuseSources({dequantize.getLoc(), op.getLoc()}));

  if (nn::QuantizeOp twin = earlierTwin(op))
    return bypassLayer(op, twin, op.getLoc());

  std::optional<Movement> movement = Movement::of(producer);
  if (!movement || producer->getBlock() != op->getBlock() ||
      !llvm::all_of(producer->getUsers(), [&](Operation *user) {
        auto quantize = dyn_cast<nn::QuantizeOp>(user);
        return quantize && Parameters::of(quantize) == parameters;
      }))
    return;
  TypedAttr border = movement->border();
  if (border && !hasOneBorder(parameters, border))
    return;
  SmallVector<Parameters, 2> before;
  for (size_t i = 0; i < movement->sources().size(); ++i) {
    std::optional<Parameters> found = parametersBefore(producer, *movement, i, parameters);
    if (!found)
      return;
    before.push_back(*found);
  }

  OpBuilder builder(producer);
  SmallVector<Value> integers;
  for (auto [use, each] : llvm::zip(movement->sources(), before))
    integers.push_back(each.quantize(builder, op.getLoc(), use->get()));
  Value moved = movement->rebuild(builder, integers, parameters.isUnsigned,
                                  border ? quantizeBorder(parameters, border) : TypedAttr());
  // Later twins are only cut loose: erasing them would pull operations from under the walk.
  for (Operation *twin : llvm::to_vector(producer->getUsers())) {
    if (twin == op)
      continue;
    addSources(integers.front().getDefiningOp(), twin->getLoc());
    twin->replaceAllUsesWith(ValueRange(moved));
    twin->setOperand(0, emptyLike(builder, op.getLoc(), moved, builder.getF32Type()));
  }
  replaceLayer(op, moved);
  for (Value integer : integers)
    hoistQuantize(integer.getDefiningOp<nn::QuantizeOp>());
}

struct PropagateQdq : impl::PropagateQdqPassBase<PropagateQdq> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      if (std::optional<Movement> movement = Movement::of(op)) {
        sinkDequantize(op, *movement);
      } else if (auto quantize = dyn_cast<nn::QuantizeOp>(op)) {
        hoistQuantize(quantize);
      }
    });
  }
};

} // namespace
} // namespace ferrule
