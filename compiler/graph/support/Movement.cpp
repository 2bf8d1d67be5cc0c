#include "graph/support/Movement.h"

#include "analysis/Sizes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/LayerTag.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
namespace {

using AxisImage = Movement::AxisImage;
using MaybeImage = std::optional<AxisImage>;

/// The one read whose element a generic yields as it is, or null.
tensor::ExtractOp gatheringRead(linalg::GenericOp op) {
  auto extract = yieldedBy(*op.getBody()).getDefiningOp<tensor::ExtractOp>();
  return extract && extract->hasOneUse() && extract->getParentOp() == op ? extract
                                                                         : tensor::ExtractOp();
}

AxisImage imageOf(int64_t axis, int64_t size, function_ref<int64_t(int64_t)> sourceIndex) {
  return {axis, llvm::map_to_vector(llvm::seq(size), sourceIndex)};
}

AxisImage sameIndices(int64_t axis, int64_t size) {
  return {axis, llvm::to_vector(llvm::seq(size))};
}

MaybeImage followCollapse(tensor::CollapseShapeOp op, int64_t axis) {
  ArrayRef<int64_t> shape = op.getSrcType().getShape();
  for (auto [target, group] : llvm::enumerate(op.getReassociationIndices())) {
    if (!llvm::is_contained(group, axis) || op.getType().isDynamicDim(target))
      continue;
    int64_t inner = llvm::product_of(shape.slice(axis + 1, group.back() - axis));
    return imageOf(target, op.getType().getDimSize(target),
                   [&](int64_t i) { return i / inner % shape[axis]; });
  }
  return std::nullopt;
}

MaybeImage followExpand(tensor::ExpandShapeOp op, int64_t axis) {
  int64_t size = op.getSrcType().getDimSize(axis);
  SmallVector<ReassociationIndices> groups = op.getReassociationIndices();
  for (int64_t target : groups[axis])
    if (op.getType().getDimSize(target) == size)
      return sameIndices(target, size);
  return std::nullopt;
}

MaybeImage followSlice(tensor::ExtractSliceOp op, int64_t axis) {
  llvm::SmallBitVector dropped = op.getDroppedDims();
  if (dropped[axis] || op.isDynamicOffset(axis) || op.isDynamicSize(axis) ||
      op.isDynamicStride(axis))
    return std::nullopt;
  int64_t target = llvm::count_if(llvm::seq(axis), [&](int64_t i) { return !dropped[i]; });
  return imageOf(target, op.getStaticSize(axis), [&](int64_t i) {
    return op.getStaticOffset(axis) + i * op.getStaticStride(axis);
  });
}

MaybeImage followGeneric(linalg::GenericOp op, int64_t axis) {
  std::optional<int64_t> target;
  if (tensor::ExtractOp extract = gatheringRead(op)) {
    if (auto index = extract.getIndices()[axis].getDefiningOp<linalg::IndexOp>())
      target = index.getDim();
  } else if (auto dim = dyn_cast<AffineDimExpr>(op.getIndexingMapsArray()[0].getResult(axis))) {
    target = dim.getPosition();
  }
  RankedTensorType type = tensorType(op.getResult(0));
  if (!target || type.isDynamicDim(*target))
    return std::nullopt;
  return sameIndices(*target, type.getDimSize(*target));
}

} // namespace

std::optional<Movement> Movement::of(Operation *op) {
  if (!op || op->getNumResults() != 1)
    return std::nullopt;
  if (isa<tensor::ConcatOp>(op))
    return Movement(op, llvm::to_vector(llvm::make_pointer_range(op->getOpOperands())));
  linalg::GenericOp generic = asParallel(op);
  if (tensor::ExtractOp extract = generic ? gatheringRead(generic) : tensor::ExtractOp())
    return Movement(op, &extract.getTensorMutable());
  auto pool = dyn_cast<nn::PoolOp>(op);
  if (isReshape(op) || isa<tensor::ExtractSliceOp, linalg::TransposeOp>(op) ||
      (generic && isCopy(generic)) || (isa<tensor::PadOp>(op) && Movement(op, {}).border()) ||
      (pool && pool.getKind() == nn::PoolKind::Max && pool.getEpilogue().empty()))
    return Movement(op, &op->getOpOperand(0));
  return std::nullopt;
}

TypedAttr Movement::border() const {
  auto pad = dyn_cast<tensor::PadOp>(op);
  Value value = pad ? pad.getConstantPaddingValue() : Value();
  TypedAttr border;
  return value && matchPattern(value, m_Constant(&border)) ? border : TypedAttr();
}

MaybeImage Movement::follow(int64_t axis) const {
  int64_t size = tensorType(uses.front()->get()).getDimSize(axis);
  auto staysIf = [&](bool stays) {
    return stays ? MaybeImage(sameIndices(axis, size)) : std::nullopt;
  };
  return TypeSwitch<Operation *, MaybeImage>(op)
      .Case([&](tensor::CollapseShapeOp collapse) { return followCollapse(collapse, axis); })
      .Case([&](tensor::ExpandShapeOp expand) { return followExpand(expand, axis); })
      .Case([&](tensor::ExtractSliceOp slice) { return followSlice(slice, axis); })
      .Case([&](linalg::GenericOp generic) { return followGeneric(generic, axis); })
      .Case([&](linalg::TransposeOp transpose) {
        ArrayRef<int64_t> order = transpose.getPermutation();
        return sameIndices(llvm::find(order, axis) - order.begin(), size);
      })
      .Case([&](tensor::ConcatOp concat) {
        return staysIf(static_cast<int64_t>(concat.getDim()) != axis);
      })
      .Case([&](tensor::PadOp pad) { return staysIf(!pad.getPaddedDims()[axis]); })
      .Case([&](nn::PoolOp pool) {
        auto axes = nn::ImageAxes::of(pool.getLayout());
        return staysIf(axis == axes.batch || axis == axes.channel);
      })
      .Default(std::nullopt);
}

Value Movement::rebuild(OpBuilder &builder, ValueRange newSources, bool isUnsigned,
                        TypedAttr newBorder) const {
  Location loc = op->getLoc();
  Type element = getElementTypeOrSelf(newSources.front());
  RankedTensorType type = tensorType(op->getResult(0)).clone(element);
  if (auto pad = dyn_cast<tensor::PadOp>(op))
    return tensor::PadOp::create(builder, loc, type, newSources.front(), pad.getMixedLowPad(),
                                 pad.getMixedHighPad(),
                                 arith::ConstantOp::create(builder, loc, newBorder).getResult());

  Value output = isa<DestinationStyleOpInterface>(op)
                     ? emptyLike(builder, loc, op->getResult(0), element)
                     : Value();
  IRMapping clones;
  Operation *moved = builder.clone(*op, clones);
  LayerTag::removeFrom(moved);
  moved->getResult(0).setType(type);
  for (auto [use, source] : llvm::zip(uses, newSources))
    clones.lookup(use->getOwner())->setOperand(use->getOperandNumber(), source);
  if (output)
    cast<DestinationStyleOpInterface>(moved).setDpsInitOperand(0, output);
  if (auto pool = dyn_cast<nn::PoolOp>(moved)) {
    pool.setInputUnsigned(isUnsigned);
  } else if (isa<linalg::LinalgOp>(moved)) {
    Block &body = moved->getRegion(0).front();
    yieldedBy(body).setType(element);
    body.getArguments().back().setType(element);
  }
  return moved->getResult(0);
}

} // namespace ferrule
