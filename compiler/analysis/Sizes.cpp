#include "analysis/Sizes.h"

#include "analysis/Signature.h"
#include "ir/Loop.h"
#include "ir/NN.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
namespace {

using Sizes = SmallVector<OpFoldResult>;

OpFoldResult apply(OpBuilder &builder, Location loc, AffineExpr expr, ArrayRef<OpFoldResult> with) {
  return affine::makeComposedFoldedAffineApply(builder, loc, AffineMap::get(0, with.size(), expr),
                                               with);
}

Sizes argumentSizes(OpBuilder &builder, Location loc, BlockArgument argument) {
  Operation *owner = argument.getOwner()->getParentOp();
  if (auto loop = dyn_cast<scf::ForOp>(owner))
    return sizesOf(builder, loc, loop.getTiedLoopInit(argument)->get());
  if (auto loop = dyn_cast<scf::WhileOp>(owner))
    return sizesOf(builder, loc, loop.getInits()[argument.getArgNumber()]);
  std::optional<Signature> signature = Signature::around(argument);
  const TensorInfo *tensor =
      signature ? signature->tensorOfArgument(argument.getArgNumber()) : nullptr;
  if (!signature || !tensor ||
      tensor->shape.getNumResults() != cast<ShapedType>(argument.getType()).getRank())
    return {};
  Sizes dims(argument.getOwner()->getArguments().take_front(signature->dims.size()));
  return llvm::map_to_vector(tensor->shape.getResults(),
                             [&](AffineExpr expr) { return apply(builder, loc, expr, dims); });
}

template <typename Slice> Sizes sliceSizes(Slice op) {
  Sizes sizes;
  llvm::SmallBitVector dropped = op.getDroppedDims();
  for (auto [i, size] : llvm::enumerate(op.getMixedSizes()))
    if (!dropped[i])
      sizes.push_back(size);
  return sizes;
}

/// Empty where the producer does not tell.
Sizes resultSizes(OpBuilder &builder, Location loc, OpResult result) {
  AffineExpr s0, s1, s2;
  bindSymbols(builder.getContext(), s0, s1, s2);
  return TypeSwitch<Operation *, Sizes>(result.getOwner())
      .Case<tensor::EmptyOp, memref::AllocOp, loop::ViewOp>(
          [](auto op) { return op.getMixedSizes(); })
      .Case([&](memref::ViewOp op) {
        return getMixedValues(op.getType().getShape(), op.getSizes(), builder);
      })
      .Case<tensor::ExtractSliceOp, memref::SubViewOp>([](auto op) { return sliceSizes(op); })
      .Case<tensor::ExpandShapeOp, memref::ExpandShapeOp>([&](auto op) {
        return getMixedValues(op.getStaticOutputShape(), op.getOutputShape(), builder);
      })
      .Case<tensor::CollapseShapeOp, memref::CollapseShapeOp>([&](auto op) {
        Sizes source = sizesOf(builder, loc, op.getSrc());
        return llvm::map_to_vector(op.getReassociationIndices(), [&](ArrayRef<int64_t> group) {
          OpFoldResult product = builder.getIndexAttr(1);
          for (int64_t axis : group)
            product = apply(builder, loc, s0 * s1, {product, source[axis]});
          return product;
        });
      })
      .Case<tensor::CastOp, memref::CastOp>(
          [&](auto op) { return sizesOf(builder, loc, op.getSource()); })
      .Case([&](tensor::PadOp op) {
        Sizes sizes = sizesOf(builder, loc, op.getSource());
        for (auto [size, low, high] : llvm::zip(sizes, op.getMixedLowPad(), op.getMixedHighPad()))
          size = apply(builder, loc, s0 + s1 + s2, {size, low, high});
        return sizes;
      })
      .Case([&](tensor::ConcatOp op) {
        Sizes sizes = sizesOf(builder, loc, op.getInputs().front());
        OpFoldResult &total = sizes[op.getDim()];
        for (Value input : op.getInputs().drop_front())
          total = apply(builder, loc, s0 + s1, {total, sizesOf(builder, loc, input)[op.getDim()]});
        return sizes;
      })
      .Case([&](nn::CompositeOp op) {
        return sizesOf(builder, loc, op.getBody()->getTerminator()->getOperand(0));
      })
      .Case([&](bufferization::ToTensorOp op) { return sizesOf(builder, loc, op.getBuffer()); })
      .Case<scf::ForOp, scf::WhileOp>([&](LoopLikeOpInterface op) {
        return sizesOf(builder, loc, op.getInits()[result.getResultNumber()]);
      })
      .Case([&](scf::IfOp op) {
        // Composing leaves only values from outside, of which both branches give the same function.
        return llvm::map_to_vector(
            sizesOf(builder, loc, op.thenYield().getOperand(result.getResultNumber())),
            [&](OpFoldResult size) { return apply(builder, loc, s0, size); });
      })
      .Case([&](DestinationStyleOpInterface op) {
        return sizesOf(builder, loc, op.getTiedOpOperand(result)->get());
      })
      .Default(Sizes());
}

} // namespace

Sizes sizesOf(OpBuilder &builder, Location loc, Value shaped) {
  auto type = cast<ShapedType>(shaped.getType());
  if (type.hasStaticShape())
    return getAsIndexOpFoldResult(builder.getContext(), type.getShape());
  Sizes sizes = isa<OpResult>(shaped) ? resultSizes(builder, loc, cast<OpResult>(shaped))
                                      : argumentSizes(builder, loc, cast<BlockArgument>(shaped));
  if (sizes.empty())
    return isa<TensorType>(type) ? tensor::getMixedSizes(builder, loc, shaped)
                                 : memref::getMixedSizes(builder, loc, shaped);
  // A size is an attribute exactly where the type is static, so that it rebuilds the same type.
  for (auto [size, extent] : llvm::zip(sizes, type.getShape()))
    size = ShapedType::isDynamic(extent)
               ? OpFoldResult(getValueOrCreateConstantIndexOp(builder, loc, size))
               : builder.getIndexAttr(extent);
  return sizes;
}

Value emptyLike(OpBuilder &builder, Location loc, Value like, Type elementType) {
  return tensor::EmptyOp::create(builder, loc, sizesOf(builder, loc, like), elementType);
}

} // namespace ferrule
