#include "analysis/Sources.h"
#include "evaluate/Evaluate.h"
#include "graph/fold/Passes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/Movement.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FOLDCONSTANTSPASS
#include "graph/fold/Passes.h.inc"

namespace {

/// A result may have this many elements more than its operands, unless it is needed as weights.
constexpr int64_t kMostAddedElements = 1 << 14;
/// Beyond this, even weights are computed when the model runs: a small file could ask for any
/// number.
constexpr int64_t kMostAddedWeights = 1 << 27;

/// The tensors whose elements `op` reads, which leaves out its destination.
SmallVector<Value> tensorsReadBy(Operation *op) {
  SetVector<Value> used;
  auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op);
  for (OpOperand &operand : op->getOpOperands())
    if (!destinationStyle || !destinationStyle.isDpsInit(&operand))
      used.insert(operand.get());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return llvm::filter_to_vector(used, [](Value value) { return isa<TensorType>(value.getType()); });
}

/// Kernels need their weights packed, so weights are worth folding however they grow.
bool becomesWeights(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<nn::ConvOp, nn::MatmulOp>(user))
      return use.getOperandNumber() == 1;
    return user->getNumResults() == 1 &&
           llvm::all_of(tensorsReadBy(user),
                        [&](Value other) { return other == use.get() || isConstant(other); }) &&
           becomesWeights(user->getResult(0));
  });
}

bool isDestination(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    auto user = dyn_cast<DestinationStyleOpInterface>(use.getOwner());
    return user && user.isDpsInit(&use);
  });
}

bool isWorthFolding(Operation *op, ArrayRef<Value> operands) {
  Value result = op->getResult(0);
  if (isa<linalg::FillOp>(op) && isDestination(result))
    return false;
  int64_t added = tensorType(result).getNumElements();
  for (Value operand : operands)
    added -= tensorType(operand).getNumElements();
  return added <= kMostAddedElements || (added <= kMostAddedWeights && becomesWeights(result));
}

/// The one result of `op` as a constant, or null.
TypedAttr evaluateLayer(Operation *op) {
  RankedTensorType type = tensorType(op->getResult(0));
  if (isReshape(op) && isConstant(op->getOperand(0))) {
    // A reshape shares its source's bytes.
    Attribute elements = op->getOperand(0).getDefiningOp<arith::ConstantOp>().getValue();
    if (auto blob = dyn_cast<DenseResourceElementsAttr>(elements))
      return DenseResourceElementsAttr::get(type, blob.getRawHandle());
    return cast<TypedAttr>(cast<DenseElementsAttr>(elements).reshape(type));
  }
  Environment constants;
  std::optional<KnownTensor> result = evaluate(op->getResult(0), constants);
  return result ? std::move(*result).takeAsConstant(type) : TypedAttr();
}

/// Folds `op` by way of the elementwise arithmetic that defines it.
template <typename Op> Value foldByDefinition(Op op) {
  OpBuilder builder(op);
  Operation *generic = op.expand(builder).getDefiningOp();
  TypedAttr elements = evaluateLayer(generic);
  generic->erase();
  return arith::ConstantOp::create(builder, fuseSources({op.getInput().getLoc(), op.getLoc()}),
                                   elements);
}

void fold(Operation *op) {
  auto type = op->getNumResults() == 1 ? dyn_cast<RankedTensorType>(op->getResultTypes()[0])
                                       : RankedTensorType();
  if (!type || !type.hasStaticShape() || isa<arith::ConstantOp, nn::DequantizeOp>(op))
    return;
  SmallVector<Value> operands = tensorsReadBy(op);
  // Quantised weights that are only rearranged stay quantised: propagate-qdq moves the integers.
  bool keepsQuantized = Movement::of(op).has_value() && !isa<nn::PoolOp>(op);
  if (!llvm::all_of(operands, keepsQuantized ? isConstant : isConstantOrDequantized) ||
      !isWorthFolding(op, operands))
    return;

  SmallVector<Location> sources;
  for (Value operand : operands) {
    if (auto dequantize = operand.getDefiningOp<nn::DequantizeOp>()) {
      operand = foldByDefinition(dequantize);
      dequantize.getResult().replaceUsesWithIf(
          operand, [&](OpOperand &use) { return op->isAncestor(use.getOwner()); });
    }
    sources.push_back(operand.getLoc());
  }
  sources.push_back(op->getLoc());
  if (auto quantize = dyn_cast<nn::QuantizeOp>(op))
    return replaceLayer(op, foldByDefinition(quantize));
  OpBuilder builder(op);
  if (TypedAttr elements = evaluateLayer(op))
    replaceLayer(op, arith::ConstantOp::create(builder, fuseSources(sources), elements));
}

struct FoldConstants : impl::FoldConstantsPassBase<FoldConstants> {
  void runOnOperation() override { editGraph(getOperation(), fold); }
};

} // namespace
} // namespace ferrule
