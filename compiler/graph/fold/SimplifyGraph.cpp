#include "analysis/Sources.h"
#include "graph/fold/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/Movement.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_SIMPLIFYGRAPHPASS
#include "graph/fold/Passes.h.inc"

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
    auto same = dyn_cast<Value>(folded.front());
    if (auto constant = dyn_cast<Attribute>(folded.front());
        isa_and_nonnull<FloatAttr, IntegerAttr>(constant) && scalar.getNumOperands() > 0) {
      OpBuilder before(&scalar);
      same = arith::ConstantOp::create(before, scalar.getLoc(), cast<TypedAttr>(constant));
    }
    if (!same)
      continue;
    scalar.getResult(0).replaceAllUsesWith(same);
    result = result == scalar.getResult(0) ? same : result;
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

bool canFuseWith(Value value) {
  return value.getDefiningOp<nn::AccumulatingOpInterface>() || asElementwise(value.getDefiningOp());
}

/// The function of one tensor that `op` is, applied to another.
Value applyTo(OpBuilder &builder, linalg::GenericOp op, Value tensor) {
  BodyBuilder body(op.getLoc());
  Value element = body.read(tensor, builder.getMultiDimIdentityMap(tensorType(tensor).getRank()));
  return body.finishGeneric(builder, body.inlineBody(*op.getBody(), element), tensor).getResult(0);
}

/// Applies a function of one tensor to each part of a concatenation, where it can fuse or be
/// quantised with that part's own scale.
bool hoistAboveConcat(linalg::GenericOp op) {
  auto concat = op.getOperand(0).getDefiningOp<tensor::ConcatOp>();
  if (!concat || !concat->hasOneUse() || !llvm::all_of(concat.getInputs(), [](Value part) {
        return part.getDefiningOp<nn::DequantizeOp>() || (part.hasOneUse() && canFuseWith(part));
      }))
    return false;
  OpBuilder builder(op);
  auto parts = llvm::map_to_vector(concat.getInputs(),
                                   [&](Value part) { return applyTo(builder, op, part); });
  replaceLayer(op, Movement::of(concat)->rebuild(builder, parts, /*isUnsigned=*/false, {}));
  return true;
}

/// Moves a function of one tensor above the reshapes and transpositions after a layer.
bool hoistAboveRearrangement(linalg::GenericOp op) {
  Value source = op.getOperand(0);
  SmallVector<Operation *> steps;
  while (source.hasOneUse() &&
         (isReshape(source.getDefiningOp()) || source.getDefiningOp<linalg::TransposeOp>()))
    source = steps.emplace_back(source.getDefiningOp())->getOperand(0);
  if (steps.empty() || !canFuseWith(source))
    return false;

  OpBuilder builder(op);
  Value result = applyTo(builder, op, source);
  for (Operation *step : llvm::reverse(steps))
    result = Movement::of(step)->rebuild(builder, result, /*isUnsigned=*/false, {});
  replaceLayer(op, result);
  return true;
}

/// Moves `op` above reshapes of unit dimensions that keep it from the layer it could fuse with.
void hoistAboveUnitReshape(linalg::GenericOp op) {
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
    if (source == reshaped || !canFuseWith(source))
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

void hoist(linalg::GenericOp op) {
  bool isFunctionOfOne = op.getNumDpsInputs() == 1 && readsInPlace(op, op->getOpOperand(0));
  if (!isFunctionOfOne || !(hoistAboveConcat(op) || hoistAboveRearrangement(op)))
    hoistAboveUnitReshape(op);
}

void simplify(Operation *op) {
  if (op->getNumResults() != 1)
    return;
  if (linalg::GenericOp generic = asElementwise(op))
    op = tidy(generic);
  if (Value operand = unchangedOperand(op))
    bypassLayer(op, operand, op->getLoc());
  else if (linalg::GenericOp generic = asElementwise(op))
    hoist(generic);
}

struct SimplifyGraph : impl::SimplifyGraphPassBase<SimplifyGraph> {
  void runOnOperation() override { editGraph(getOperation(), simplify); }
};

} // namespace
} // namespace ferrule
