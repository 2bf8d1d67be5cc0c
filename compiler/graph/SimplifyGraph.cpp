#include "dialect/Sizes.h"
#include "dialect/Sources.h"
#include "graph/Editing.h"
#include "graph/Elementwise.h"
#include "graph/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_SIMPLIFYGRAPHPASS
#include "graph/Passes.h.inc"

namespace {

/// The operand that `op` returns as it is, or null.
Value unchangedOperand(Operation *op) {
  auto sameAs = [&](Value source) {
    return source.getType() == op->getResult(0).getType() ? source : Value();
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](tensor::ExtractSliceOp slice) {
        return slice.getType().hasStaticShape() && slice.hasZeroOffset() && slice.hasUnitStride()
                   ? sameAs(slice.getSource())
                   : Value();
      })
      .Case([&](tensor::PadOp pad) {
        return pad.getPaddedDims().none() ? sameAs(pad.getSource()) : Value();
      })
      .Case([&](tensor::ConcatOp concat) {
        return concat.getInputs().size() == 1 ? sameAs(concat.getOperand(0)) : Value();
      })
      .Case([&](linalg::TransposeOp transpose) {
        return isIdentityPermutation(transpose.getPermutation()) ? sameAs(transpose.getInput())
                                                                 : Value();
      })
      .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp>([&](Operation *reshape) {
        // With two dynamic sizes, equal types do not mean equal shapes.
        if (tensorType(reshape->getResult(0)).getNumDynamicDims() > 1)
          return Value();
        for (; isReshape(reshape); reshape = reshape->getOperand(0).getDefiningOp())
          if (Value source = sameAs(reshape->getOperand(0)))
            return source;
        return Value();
      })
      .Case([&](linalg::GenericOp generic) {
        return asElementwise(generic) && isCopy(generic) &&
                       readsInPlace(generic, generic->getOpOperand(0))
                   ? sameAs(generic.getOperand(0))
                   : Value();
      })
      .Default(Value());
}

/// Rebuilds `op` with uniform inputs as scalars and without arithmetic that changes nothing.
linalg::GenericOp tidy(linalg::GenericOp op) {
  OpBuilder builder(op);
  BodyBuilder body(op.getLoc());
  Value result = body.inlineGeneric(op, builder.getMultiDimIdentityMap(op.getNumLoops()));
  for (Operation &scalar : *body.getInsertionBlock()) {
    SmallVector<OpFoldResult> folded;
    if (scalar.getNumResults() != 1 || failed(scalar.fold(folded)) || folded.size() != 1)
      continue;
    if (auto same = dyn_cast<Value>(folded.front())) {
      scalar.getResult(0).replaceAllUsesWith(same);
      result = result == scalar.getResult(0) ? same : result;
    }
  }
  linalg::GenericOp tidied = body.finishGeneric(builder, result, op.getResult(0));
  replaceLayer(op, tidied.getResult(0));
  return tidied;
}

/// The dimensions of `from` that those of `to` correspond to, where only unit dimensions differ.
AffineMap mapAcrossUnitDims(RankedTensorType from, RankedTensorType to) {
  Builder builder(from.getContext());
  SmallVector<AffineExpr> indices;
  unsigned next = 0;
  for (int64_t size : to.getShape()) {
    while (size != 1 && from.getDimSize(next) == 1)
      ++next;
    indices.push_back(size == 1 ? builder.getAffineConstantExpr(0)
                                : builder.getAffineDimExpr(next++));
  }
  return AffineMap::get(from.getRank(), 0, indices, from.getContext());
}

/// Moves `op` to the other side of a reshape that keeps it from the layer it could fuse with.
void hoistAboveReshape(linalg::GenericOp op) {
  RankedTensorType type = tensorType(op.getResult(0));
  for (OpOperand *input : op.getDpsInputOperands()) {
    Value reshaped = input->get();
    if (!readsInPlace(op, *input) || soleUser(reshaped) != op)
      continue;
    Value source = reshaped;
    SmallVector<Location> reshapes;
    while (isReshape(source.getDefiningOp()) &&
           differByUnitDims(type.getShape(),
                            tensorType(source.getDefiningOp()->getOperand(0)).getShape())) {
      reshapes.push_back(source.getLoc());
      source = source.getDefiningOp()->getOperand(0);
    }
    if (source == reshaped || !(source.getDefiningOp<nn::AccumulatingOpInterface>() ||
                                asElementwise(source.getDefiningOp())))
      continue;

    OpBuilder builder(op);
    BodyBuilder body(op.getLoc());
    AffineMap identity = builder.getMultiDimIdentityMap(tensorType(source).getRank());
    Value result = body.inlineGeneric(
        op, mapAcrossUnitDims(tensorType(source), type), [&](OpOperand &use, AffineMap) {
          return use.get() == reshaped && readsInPlace(op, use) ? body.read(source, identity)
                                                                : Value();
        });
    Value hoisted = body.finishGeneric(builder, result, source).getResult(0);
    return replaceLayer(op,
                        reshapeUnitDims(builder, fuseSources(reshapes), hoisted, type.getShape()));
  }
}

/// The pool that `op` is, if it takes the sum or the maximum of neighbouring dimensions.
std::optional<nn::PoolKind> reductionKind(linalg::GenericOp op) {
  if (op.getNumDpsInputs() != 1 || op.getNumResults() != 1 || op.getNumReductionLoops() == 0 ||
      !op.getIndexingMapsArray()[0].isIdentity())
    return std::nullopt;
  Operation *combiner = yieldedBy(*op.getBody()).getDefiningOp();
  auto fill = op.getOutputs()[0].getDefiningOp<linalg::FillOp>();
  std::optional<double> initial = fill ? floatConstant(fill.value()) : std::nullopt;
  if (!initial || !fill.value().getType().isF32() || !combiner || combiner->getNumOperands() != 2 ||
      !llvm::all_of(op.getBody()->getArguments(), [&](Value element) {
        return llvm::is_contained(combiner->getOperands(), element);
      }))
    return std::nullopt;
  if (isa<arith::AddFOp>(combiner) && *initial == 0)
    return nn::PoolKind::Sum;
  if (isa<arith::MaximumFOp>(combiner) && *initial == -HUGE_VAL)
    return nn::PoolKind::Max;
  return std::nullopt;
}

/// A reduction of an image's height and width is a global pool, which has kernels and an integer
/// form.
void raiseToPool(linalg::GenericOp op) {
  std::optional<nn::PoolKind> kind = reductionKind(op);
  SmallVector<unsigned> reduced;
  op.getReductionDims(reduced);
  if (!kind || op.getNumLoops() != 4 || reduced.size() != 2 || reduced[0] == 0 ||
      reduced[1] != reduced[0] + 1)
    return;
  Value input = op.getInputs()[0];
  SmallVector<int64_t> kept;
  for (AffineExpr expr : op.getIndexingMapsArray()[1].getResults())
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      kept.push_back(dim.getPosition());
  SmallVector<int64_t> shape(tensorType(input).getShape());
  shape[reduced[0]] = shape[reduced[1]] = 1;
  ArrayRef<int64_t> resultShape = tensorType(op.getResult(0)).getShape();
  if (!llvm::is_sorted(kept) || !differByUnitDims(shape, resultShape) ||
      llvm::is_contained(tensorType(input).getShape(), 0))
    return;

  OpBuilder builder(op);
  Location loc = op.getLoc();
  SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, input);
  sizes[reduced[0]] = sizes[reduced[1]] = builder.getIndexAttr(1);
  Value output = tensor::EmptyOp::create(builder, loc, sizes, builder.getF32Type());
  auto pool = nn::PoolOp::create(builder, loc, input, output, *kind,
                                 reduced[0] == 2 ? nn::Layout::NCHW : nn::Layout::NHWC);
  replaceLayer(op, reshapeUnitDims(builder, loc, pool.getResult(), resultShape));
}

void simplify(Operation *op) {
  if (op->getNumResults() != 1)
    return;
  if (linalg::GenericOp generic = asElementwise(op))
    op = tidy(generic);
  if (Value operand = unchangedOperand(op))
    bypassLayer(op, operand, op->getLoc());
  else if (linalg::GenericOp elementwise = asElementwise(op))
    hoistAboveReshape(elementwise);
  else if (auto generic = dyn_cast<linalg::GenericOp>(op))
    raiseToPool(generic);
}

struct SimplifyGraph : impl::SimplifyGraphPassBase<SimplifyGraph> {
  void runOnOperation() override { editGraph(getOperation(), simplify); }
};

} // namespace
} // namespace ferrule
