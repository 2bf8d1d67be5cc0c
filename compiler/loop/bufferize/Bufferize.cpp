#include "analysis/Signature.h"
#include "loop/bufferize/AliasSets.h"
#include "loop/bufferize/Passes.h"
#include "loop/bufferize/Variables.h"
#include "loop/support/View.h"
#include "target/Target.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_BUFFERIZEPASS
#include "loop/bufferize/Passes.h.inc"

namespace {

MemRefType bufferTypeOf(Type type) {
  auto shaped = cast<ShapedType>(type);
  return MemRefType::get(shaped.getShape(), shaped.getElementType());
}

/// Upstream fills the whole of a padded buffer. Filling only the border leaves the interior to the
/// source's producer.
void decomposePad(tensor::PadOp pad, bool marksBorders) {
  Value padding = pad.getConstantPaddingValue();
  if (!padding)
    return;
  LoopBuilder b(pad);
  if (pad->isAncestor(padding.getParentBlock()->getParentOp()))
    padding = b.clone(*padding.getDefiningOp())->getResult(0);
  SmallVector<OpFoldResult> inner = sizesOf(b, pad.getLoc(), pad.getSource());
  SmallVector<OpFoldResult> low = pad.getMixedLowPad();
  SmallVector<OpFoldResult> high = pad.getMixedHighPad();
  SmallVector<OpFoldResult> offsets(inner.size(), b.getIndexAttr(0));
  SmallVector<OpFoldResult> sizes = sizesOf(b, pad.getLoc(), pad);
  SmallVector<OpFoldResult> ones(inner.size(), b.getIndexAttr(1));
  Value result = tensor::EmptyOp::create(b, sizes, padding.getType());

  auto fill = [&](size_t axis, OpFoldResult begin, OpFoldResult count) {
    if (isZeroInteger(count))
      return;
    offsets[axis] = begin;
    sizes[axis] = count;
    Value border = tensor::ExtractSliceOp::create(b, result, offsets, sizes, ones);
    border = linalg::FillOp::create(b, padding, border).getResult(0);
    if (marksBorders)
      mark::kBorder.set(border.getDefiningOp());
    result = tensor::InsertSliceOp::create(b, border, result, offsets, sizes, ones);
  };
  for (size_t axis = 0; axis < inner.size(); ++axis) {
    fill(axis, b.getIndexAttr(0), low[axis]);
    fill(axis, b.fold(b.index(low[axis]) + b.index(inner[axis])), high[axis]);
    offsets[axis] = low[axis];
    sizes[axis] = inner[axis];
  }
  result = tensor::InsertSliceOp::create(b, pad.getSource(), result, low, inner, ones);
  pad.replaceAllUsesWith(result);
  pad.erase();
}

/// Upstream's analysis takes cubic time in the slices that are inserted into one tensor, and
/// `elide-copies` quadratic time. That pass still puts every part straight in its final place.
void nestWideConcat(tensor::ConcatOp concat) {
  constexpr size_t kMostParts = 8;
  OpBuilder builder(concat);
  while (concat.getInputs().size() > kMostParts) {
    SmallVector<Value> groups;
    for (ValueRange rest = concat.getInputs(); !rest.empty();) {
      ValueRange parts = rest.take_front(kMostParts);
      groups.push_back(parts.size() == 1 ? parts.front()
                                         : tensor::ConcatOp::create(builder, concat.getLoc(),
                                                                    concat.getDim(), parts));
      rest = rest.drop_front(parts.size());
    }
    concat.getInputsMutable().assign(groups);
  }
}

/// Upstream sizes the result with `dim` operations, which hide its bounds from the planner.
void decomposeConcat(tensor::ConcatOp concat) {
  LoopBuilder b(concat);
  Value result = emptyLike(b, concat.getLoc(), concat, concat.getType().getElementType());
  SmallVector<OpFoldResult> offsets(concat.getRank(), b.getIndexAttr(0));
  SmallVector<OpFoldResult> ones(concat.getRank(), b.getIndexAttr(1));
  OpFoldResult &offset = offsets[concat.getDim()];
  for (Value input : concat.getInputs()) {
    SmallVector<OpFoldResult> sizes = sizesOf(b, concat.getLoc(), input);
    result = tensor::InsertSliceOp::create(b, input, result, offsets, sizes, ones);
    offset = b.fold(b.index(offset) + b.index(sizes[concat.getDim()]));
  }
  concat.replaceAllUsesWith(result);
  concat.erase();
}

/// Sharing a destination would tie two results to one buffer, which is for the planner to decide.
void allocatePerUse(tensor::EmptyOp empty) {
  auto allocateBefore = [&](Operation *user) -> Value {
    OpBuilder builder(user);
    return bufferization::AllocTensorOp::create(builder, user->getLoc(), empty.getType(),
                                                empty.getDynamicSizes());
  };
  // A slice that is taken, filled and put back must see one tensor.
  auto isSlice = llvm::IsaPred<tensor::ExtractSliceOp>;
  if (llvm::any_of(empty->getUsers(), isSlice))
    empty.replaceAllUsesWith(allocateBefore(empty));
  for (OpOperand &use : llvm::make_early_inc_range(empty->getUses()))
    use.set(allocateBefore(use.getOwner()));
  empty.erase();
}

/// The argument for a result whose shape the data decides is flat, and as long as it can get.
Value addFlatOutput(Block &body, Value result, Location loc) {
  LoopBuilder b(body.getTerminator());
  b.setLoc(loc);
  Indices sizes = b.indices(sizesOf(b, loc, result));
  int64_t capacity = b.bounds(b.product(sizes)).value_or(Interval{}).max;
  Value flat = body.addArgument(MemRefType::get({capacity}, getElementTypeOrSelf(result)), loc);
  return View::dense(b, flat, sizes).materialize(b);
}

/// Inputs are read-only buffers, and each result is copied to an argument. A state is a variable.
void bufferizeBoundary(func::FuncOp entry, Signature &signature, Variables &variables) {
  Block &body = entry.front();
  Operation *terminator = body.getTerminator();
  OpBuilder builder = OpBuilder::atBlockBegin(&body);
  llvm::StringMap<Value> stateNamed;
  for (BlockArgument input : body.getArguments()) {
    Type type = input.getType();
    if (!isa<TensorType>(type))
      continue;
    input.setType(bufferTypeOf(type));
    const TensorInfo *info = signature.tensorOfArgument(input.getArgNumber());
    bool isState = info && !info->state.empty();
    if (isState)
      stateNamed[info->name] = input;
    auto tensor = bufferization::ToTensorOp::create(builder, entry.getLoc(), type, input,
                                                    /*restrict=*/true, /*writable=*/isState);
    input.replaceAllUsesExcept(tensor, tensor);
  }
  builder.setInsertionPoint(terminator);
  SmallVector<Value> states, newStates;
  for (auto [result, info] : llvm::zip(terminator->getOperands(), signature.outputs)) {
    if (Value state = stateNamed.lookup(info.state); state && !info.state.empty()) {
      states.push_back(state);
      newStates.push_back(result);
      continue;
    }
    Location loc = isa<UnknownLoc>(result.getLoc()) ? terminator->getLoc() : result.getLoc();
    Value output = signature.dependsOnData(info)
                       ? addFlatOutput(body, result, loc)
                       : body.addArgument(bufferTypeOf(result.getType()), loc);
    bufferization::MaterializeInDestinationOp::create(builder, loc, TypeRange(), result, output,
                                                      /*restrict=*/true, /*writable=*/true);
  }
  variables.assignAtEnd(body, newStates, states);
  llvm::erase_if(signature.outputs, [](const TensorInfo &info) { return !info.state.empty(); });
  signature.write(entry);
  terminator->setOperands({});
  entry.removeArgAttrsAttr();
  entry.removeResAttrsAttr();
  entry.setType(builder.getFunctionType(body.getArgumentTypes(), {}));
}

void removeRedundantOps(func::FuncOp entry) {
  entry.walk([](memref::DimOp dim) {
    OpBuilder builder(dim);
    if (std::optional<int64_t> axis = dim.getConstantIndex())
      dim.replaceAllUsesWith(getValueOrCreateConstantIndexOp(
          builder, dim.getLoc(), sizesOf(builder, dim.getLoc(), dim.getSource())[*axis]));
  });
  // A slice that was updated in place is copied onto itself.
  entry.walk([](memref::CopyOp copy) {
    auto from = copy.getSource().getDefiningOp<memref::SubViewOp>();
    auto to = copy.getTarget().getDefiningOp<memref::SubViewOp>();
    if (from && to && from.getSource() == to.getSource() &&
        from.isSameAs(to, isEqualConstantIntOrValue))
      copy.erase();
  });
}

struct Bufferize : impl::BufferizePassBase<Bufferize> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry || entry.isExternal()) {
      getOperation().emitError("the module has no function @main");
      return signalPassFailure();
    }
    FailureOr<Signature> signature = Signature::read(entry);
    if (failed(signature))
      return signalPassFailure();
    signature->write(entry);
    if (entry.getNumResults() == 0 &&
        llvm::none_of(entry.getArgumentTypes(), llvm::IsaPred<TensorType>))
      return;

    bool marksBorders = Target::of(entry).vector.hasNarrowLanes;
    entry.walk([&](tensor::PadOp pad) { decomposePad(pad, marksBorders); });
    entry.walk(nestWideConcat);
    entry.walk(decomposeConcat);
    eraseDeadCode(entry);
    Variables variables;
    variables.lowerControlFlow(entry);
    entry.walk(allocatePerUse);
    bufferizeBoundary(entry, *signature, variables);
    splitAliasSets(entry);

    bufferization::OneShotBufferizationOptions options;
    bufferization::BufferizationState state;
    if (failed(bufferization::runOneShotBufferize(entry, options, state)))
      return signalPassFailure();
    variables.finish();
    removeRedundantOps(entry);
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
