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

bool isRearrangement(Operation *op) {
  return isReshape(op) || isa_and_nonnull<linalg::TransposeOp>(op);
}

/// The value before the reshapes and transpositions that give `value` and serve nothing else.
Value beforeRearrangement(Value value, SmallVectorImpl<Operation *> &steps) {
  while (value.hasOneUse() && isRearrangement(value.getDefiningOp()))
    value = steps.emplace_back(value.getDefiningOp())->getOperand(0);
  return value;
}

/// `value` as a concatenation, if a function of each part can fuse or be quantised with that part's
/// own scale.
tensor::ConcatOp asConcatOfLayers(Value value) {
  auto concat = value.getDefiningOp<tensor::ConcatOp>();
  auto isLayer = [](Value part) {
    SmallVector<Operation *> steps;
    Value source = beforeRearrangement(part, steps);
    return part.getDefiningOp<nn::DequantizeOp>() || (source.hasOneUse() && canFuseWith(source));
  };
  return concat && value.hasOneUse() && llvm::all_of(concat.getInputs(), isLayer) ? concat
                                                                                  : nullptr;
}

/// `map`, which takes an index of the result of `step`, for an index of its source. Null if it
/// tells apart dimensions that a reshape merges or splits.
AffineMap mapBefore(Operation *step, AffineMap map) {
  MLIRContext *context = step->getContext();
  if (auto transpose = dyn_cast<linalg::TransposeOp>(step))
    return map.compose(AffineMap::getPermutationMap(transpose.getPermutation(), context));
  auto expand = dyn_cast<tensor::ExpandShapeOp>(step);
  RankedTensorType wide = tensorType(expand ? step->getResult(0) : step->getOperand(0));
  SmallVector<AffineExpr> indices(map.getNumDims(), getAffineConstantExpr(0, context));
  for (auto [narrow, group] :
       llvm::enumerate(expand ? expand.getReassociationIndices()
                              : cast<tensor::CollapseShapeOp>(step).getReassociationIndices())) {
    auto members =
        llvm::filter_to_vector(group, [&](int64_t i) { return wide.getDimSize(i) != 1; });
    for (int64_t member : members) {
      auto [after, before] = expand ? std::pair<unsigned, unsigned>(member, narrow)
                                    : std::pair<unsigned, unsigned>(narrow, member);
      if (members.size() > 1 && map.isFunctionOfDim(after))
        return {};
      indices[after] = getAffineDimExpr(before, context);
    }
  }
  return map.replaceDimsAndSymbols(indices, {}, tensorType(step->getOperand(0)).getRank(), 0);
}

/// `op` with `tensor` for `input`, and its other inputs read through `maps`.
linalg::GenericOp applyTo(OpBuilder &builder, linalg::GenericOp op, OpOperand &input, Value tensor,
                          ArrayRef<AffineMap> maps) {
  BodyBuilder body(op.getLoc());
  AffineMap identity = builder.getMultiDimIdentityMap(tensorType(tensor).getRank());
  auto elements = llvm::map_to_vector(op.getDpsInputOperands(), [&](OpOperand *use) {
    return use == &input ? body.read(tensor, identity)
                         : body.read(use->get(), maps[use->getOperandNumber()]);
  });
  return body.finishGeneric(builder, body.inlineBody(*op.getBody(), elements), tensor);
}

void hoist(linalg::GenericOp op);

/// Applies a function of one tensor to each part of a concatenation.
bool hoistAboveConcat(linalg::GenericOp op) {
  tensor::ConcatOp concat = asConcatOfLayers(op.getOperand(0));
  if (!concat)
    return false;
  OpBuilder builder(op);
  auto parts = llvm::map_to_vector(concat.getInputs(), [&](Value part) {
    return applyTo(builder, op, op->getOpOperand(0), part, {}).getResult(0);
  });
  replaceLayer(op, Movement::of(concat)->rebuild(builder, parts, /*isUnsigned=*/false, {}));
  for (Value part : parts)
    hoist(part.getDefiningOp<linalg::GenericOp>());
  return true;
}

/// Whether `value` is the result of a layer, or of what will be its epilogue.
bool endsLayer(Value value) {
  linalg::GenericOp generic = asElementwise(value.getDefiningOp());
  return generic ? epilogueInput(generic, /*throughChain=*/true) != nullptr
                 : static_cast<bool>(value.getDefiningOp<nn::AccumulatingOpInterface>());
}

/// If `value` is the only part that is kept of a float layer's result, as of a transposed
/// convolution's, that result. A function of the rest costs little in the layer's epilogue.
Value beforeCrop(Value value, SmallVectorImpl<Operation *> &steps) {
  auto crop = value.getDefiningOp<tensor::ExtractSliceOp>();
  if (!crop || !value.hasOneUse() || !getElementTypeOrSelf(value).isF32())
    return value;
  SmallVector<Operation *> earlier{crop};
  Value whole = beforeRearrangement(crop.getSource(), earlier);
  if (!whole.hasOneUse() || (!whole.getDefiningOp<nn::ConvOp>() && !asConcatOfLayers(whole)))
    return value;
  steps.append(earlier);
  return whole;
}

/// Moves `op` above the reshapes and transpositions between a layer and `input`.
bool hoistAboveRearrangement(linalg::GenericOp op, OpOperand &input) {
  SmallVector<Operation *> steps;
  Value source = beforeRearrangement(input.get(), steps);
  bool isAlone = op.getNumDpsInputs() == 1;
  if (isAlone)
    source = beforeCrop(source, steps);
  // With several inputs, transpositions alone are for `convert-layout` to settle.
  if (steps.empty() || !readsInPlace(op, input) ||
      !(isAlone ? canFuseWith(source) || asConcatOfLayers(source)
                : endsLayer(source) && llvm::any_of(steps, isReshape)))
    return false;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (OpOperand *other : op.getDpsInputOperands()) {
    if (other == &input)
      continue;
    AffineMap &map = maps[other->getOperandNumber()];
    for (Operation *step : steps) {
      map = mapBefore(step, map);
      if (!map)
        return false;
    }
  }

  OpBuilder builder(op);
  linalg::GenericOp hoisted = applyTo(builder, op, input, source, maps);
  Value result = hoisted.getResult(0);
  for (Operation *step : llvm::reverse(steps))
    result = Movement::of(step)->rebuild(builder, result, /*isUnsigned=*/false, {});
  replaceLayer(op, result);
  if (isAlone && hoisted.getNumDpsInputs() == 1)
    hoistAboveConcat(hoisted);
  return true;
}

/// Moves `op` above reshapes of unit dimensions that keep it from the layer it could fuse with.
bool hoistAboveUnitReshape(linalg::GenericOp op) {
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
    replaceLayer(op, reshapeUnitDims(builder, fuseSources(reshapes), hoisted, type.getShape()));
    return true;
  }
  return false;
}

void hoist(linalg::GenericOp op) {
  bool isFunctionOfOne = op.getNumDpsInputs() == 1 && readsInPlace(op, op->getOpOperand(0));
  if (isFunctionOfOne ? hoistAboveConcat(op) : hoistAboveUnitReshape(op))
    return;
  for (OpOperand *input : op.getDpsInputOperands())
    if (hoistAboveRearrangement(op, *input))
      return;
  if (isFunctionOfOne)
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
