#include "graph/support/Elementwise.h"

#include "analysis/Sizes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "ir/LibraryCall.h"
#include "ir/Projection.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Kernels apply an epilogue to vectors of 32-bit lanes.
constexpr unsigned kWidestEpilogueBits = 32;

/// Longer bodies run out of registers, and the C compiler's time grows faster than their length.
constexpr size_t kLongestBody = 256;

bool fitsEpilogue(linalg::GenericOp op) {
  return llvm::all_of(op.getBody()->without_terminator(), [](Operation &scalar) {
    return scalar.getNumRegions() == 0 && llvm::all_of(scalar.getResultTypes(), [](Type type) {
             return type.isIntOrFloat() && type.getIntOrFloatBitWidth() <= kWidestEpilogueBits;
           });
  });
}

void mergeDuplicateOps(Block &body) {
  SmallVector<Operation *> distinct;
  for (Operation &op : llvm::make_early_inc_range(body.without_terminator())) {
    auto *twin = llvm::find_if(distinct, [&](Operation *earlier) {
      return OperationEquivalence::isEquivalentTo(earlier, &op,
                                                  OperationEquivalence::exactValueMatch, nullptr,
                                                  OperationEquivalence::IgnoreLocations);
    });
    if (twin == distinct.end() || op.getNumRegions() != 0) {
      distinct.push_back(&op);
      continue;
    }
    op.replaceAllUsesWith(*twin);
    op.erase();
  }
}

} // namespace

linalg::GenericOp asElementwise(Operation *op) {
  linalg::GenericOp generic = asParallel(op);
  if (!generic || !llvm::all_of(generic.getIndexingMapsArray(), isProjection))
    return {};
  WalkResult found = generic.getBody()->walk([](Operation *scalar) {
    return isa<linalg::IndexOp, tensor::ExtractOp>(scalar) ? WalkResult::interrupt()
                                                           : WalkResult::advance();
  });
  return found.wasInterrupted() ? linalg::GenericOp() : generic;
}

bool readsInPlace(linalg::GenericOp op, OpOperand &input) {
  auto type = dyn_cast<RankedTensorType>(input.get().getType());
  if (!type || type.getShape() != tensorType(op.getResult(0)).getShape())
    return false;
  for (auto [axis, expr] : llvm::enumerate(op.getMatchingIndexingMap(&input).getResults()))
    if (type.getDimSize(axis) != 1 && expr != getAffineDimExpr(axis, op.getContext()))
      return false;
  return true;
}

bool isBroadcast(linalg::GenericOp op, OpOperand &input) {
  AffineMap map = op.getMatchingIndexingMap(&input);
  for (auto [axis, size] : llvm::enumerate(tensorType(op.getResult(0)).getShape()))
    if (size != 1 && !map.isFunctionOfDim(axis))
      return true;
  return false;
}

bool fitInOneBody(Operation *first, Operation *second) {
  return llvm::range_size(first->getRegion(0).getOps()) +
             llvm::range_size(second->getRegion(0).getOps()) <=
         kLongestBody;
}

OpOperand *epilogueInput(linalg::GenericOp op, bool throughChain) {
  if (!asElementwise(op) || !fitsEpilogue(op))
    return nullptr;
  auto isReadOnlyInPlace = [&](Value value) {
    return soleUser(value) == op && llvm::all_of(value.getUses(), [&](OpOperand &use) {
             return op.isDpsInput(&use) && readsInPlace(op, use);
           });
  };
  // Of several producers the last is best: the others are ready by the time it runs.
  OpOperand *last = nullptr;
  for (OpOperand *input : op.getDpsInputOperands()) {
    Operation *producer = input->get().getDefiningOp();
    if (!isa<TensorType>(input->get().getType()) && !matchPattern(input->get(), m_Constant()))
      return nullptr;
    if (!producer || producer->getBlock() != op->getBlock() || !isReadOnlyInPlace(input->get()) ||
        LibraryCall::marks(producer))
      continue;
    auto link = throughChain ? dyn_cast<linalg::GenericOp>(producer) : linalg::GenericOp();
    if ((isa<nn::AccumulatingOpInterface>(producer) || (link && epilogueInput(link, true))) &&
        fitInOneBody(producer, op) &&
        (!last || last->get().getDefiningOp()->isBeforeInBlock(producer)))
      last = input;
  }
  return last;
}

SmallVector<BodyInput> bodyInputs(Operation *layer) {
  SmallVector<BodyInput> inputs;
  if (auto generic = dyn_cast<linalg::GenericOp>(layer)) {
    for (OpOperand *input : generic.getDpsInputOperands())
      inputs.push_back({generic.getMatchingBlockArgument(input), input->get(),
                        generic.getMatchingIndexingMap(input)});
  } else if (auto op = dyn_cast<nn::AccumulatingOpInterface>(layer)) {
    for (auto [i, extra, map] : llvm::enumerate(op.getExtras(), op.getExtraMapList()))
      inputs.push_back({op.getEpilogue().getArgument(i + 1), extra, map});
  }
  return inputs;
}

std::optional<double> floatConstant(Value scalar) {
  FloatAttr attribute;
  return matchPattern(scalar, m_Constant(&attribute)) ? std::optional(attribute.getValueAsDouble())
                                                      : std::nullopt;
}

Value createTransposingCopy(OpBuilder &builder, Location loc, Value tensor,
                            ArrayRef<int64_t> permutation) {
  Value output = tensor::EmptyOp::create(
      builder, loc, applyPermutation(sizesOf(builder, loc, tensor), permutation),
      getElementTypeOrSelf(tensor));
  BodyBuilder body(loc);
  AffineMap map = AffineMap::getMultiDimMapWithTargets(
      permutation.size(), llvm::to_vector_of<unsigned>(invertPermutationVector(permutation)),
      builder.getContext());
  Value result = body.finishGeneric(builder, body.read(tensor, map), output).getResult(0);
  eraseIfDead(output.getDefiningOp());
  return result;
}

BodyBuilder::BodyBuilder(Location loc) : OpBuilder(loc.getContext()), loc(loc) {
  setInsertionPointToEnd(&region.emplaceBlock());
}

Value BodyBuilder::addAccumulator(Type type) {
  accumulators = 1;
  return region.addArgument(type, loc);
}

Value BodyBuilder::read(Value tensor, AffineMap map) {
  if (!isa<TensorType>(tensor.getType()))
    return matchPattern(tensor, m_Constant()) ? clone(*tensor.getDefiningOp())->getResult(0)
                                              : tensor;
  if (TypedAttr element = uniformElement(tensor))
    return arith::ConstantOp::create(*this, loc, element);
  for (size_t i = 0; i < tensors.size(); ++i)
    if (tensors[i] == tensor && maps[i] == map)
      return region.getArgument(accumulators + i);
  tensors.push_back(tensor);
  maps.push_back(map);
  return region.addArgument(getElementTypeOrSelf(tensor), loc);
}

Value BodyBuilder::inlineBody(Block &body, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(body.getArguments().take_front(arguments.size()), arguments);
  for (Operation &op : body) {
    for (Value operand : op.getOperands())
      if (!mapping.contains(operand) && !isa<TensorType>(operand.getType()))
        mapping.map(operand, read(operand, {}));
    if (&op != body.getTerminator())
      clone(op, mapping);
  }
  return mapping.lookup(yieldedBy(body));
}

Value BodyBuilder::inlineGeneric(linalg::GenericOp op, AffineMap map,
                                 function_ref<Value(OpOperand &, AffineMap)> readInput) {
  SmallVector<Value> elements;
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap composed = op.getMatchingIndexingMap(input).compose(map);
    Value element = readInput ? readInput(*input, composed) : Value();
    elements.push_back(element ? element : read(input->get(), composed));
  }
  return inlineBody(*op.getBody(), elements);
}

template <typename Yield> void BodyBuilder::finish(Value result) {
  Yield::create(*this, loc, result);
  Block &body = region.front();
  mergeDuplicateOps(body);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (isOpTriviallyDead(&op))
      op.erase();
  for (size_t i = tensors.size(); i-- > 0;) {
    if (!body.getArgument(accumulators + i).use_empty())
      continue;
    body.eraseArgument(accumulators + i);
    tensors.erase(tensors.begin() + i);
    maps.erase(maps.begin() + i);
  }
}

linalg::GenericOp BodyBuilder::finishGeneric(OpBuilder &outer, Value result, Value like) {
  Value output = emptyLike(outer, loc, like, result.getType());
  finish<linalg::YieldOp>(result);
  region.addArgument(getElementTypeOrSelf(output), loc);
  unsigned rank = tensorType(output).getRank();
  maps.push_back(getMultiDimIdentityMap(rank));
  SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
  auto op =
      linalg::GenericOp::create(outer, loc, output.getType(), tensors, output, maps, iterators);
  op.getRegion().takeBody(region);
  return op;
}

void BodyBuilder::finishEpilogue(nn::AccumulatingOpInterface op, Value result) {
  Type type = result.getType();
  finish<nn::YieldOp>(result);
  op.getEpilogue().takeBody(region);
  op.getExtrasMutable().assign(tensors);
  op.setExtraMapsAttr(maps.empty() ? ArrayAttr() : getAffineMapArrayAttr(maps));
  OpBuilder outer(op);
  Value output = emptyLike(outer, op.getLoc(), op.getOutput(), type);
  cast<DestinationStyleOpInterface>(*op).setDpsInitOperand(0, output);
  op->getResult(0).setType(output.getType());
}

} // namespace ferrule
