#include "graph/support/Editing.h"

#include "analysis/Sizes.h"
#include "analysis/Sources.h"
#include "graph/support/LayerTag.h"
#include "ir/Constants.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace ferrule {
namespace {

SmallVector<int64_t> withoutUnitDims(ArrayRef<int64_t> shape) {
  return llvm::filter_to_vector(shape, [](int64_t size) { return size != 1; });
}

/// The grouping that collapses `shape` to its dimensions of other sizes than one.
SmallVector<ReassociationIndices> unitDimGroups(ArrayRef<int64_t> shape) {
  SmallVector<ReassociationIndices> groups;
  ReassociationIndices group;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    group.push_back(axis);
    if (size != 1)
      groups.push_back(std::exchange(group, {}));
  }
  if (!groups.empty())
    groups.back().append(group);
  return groups;
}

} // namespace

RankedTensorType tensorType(Value tensor) { return cast<RankedTensorType>(tensor.getType()); }

SmallVector<Block *> graphBlocks(ModuleOp module) {
  SmallVector<Block *> blocks;
  module.walk([&](Block *block) {
    if (isa<func::FuncOp, scf::IfOp, scf::ForOp, scf::WhileOp>(block->getParentOp()))
      blocks.push_back(block);
  });
  return blocks;
}

void editGraph(ModuleOp module, function_ref<void(Operation *)> edit) {
  eraseDeadOps(module);
  for (Block *block : graphBlocks(module))
    for (Operation &op : llvm::make_early_inc_range(*block))
      if (!isOpTriviallyDead(&op))
        edit(&op);
  eraseDeadOps(module);
}

void replaceLayer(Operation *op, Value value) {
  Operation *producer = value.getDefiningOp();
  if (std::optional<LayerTag> tag = LayerTag::of(op); tag && producer && !LayerTag::of(producer))
    tag->attachTo(producer);
  op->getResult(0).replaceAllUsesWith(value);
  eraseIfDead(op);
}

void eraseIfDead(Operation *op) {
  SetVector<Operation *> candidates;
  if (op)
    candidates.insert(op);
  while (!candidates.empty()) {
    Operation *next = candidates.pop_back_val();
    if (isa<arith::ConstantOp>(next) || !isOpTriviallyDead(next))
      continue;
    SetVector<Value> used(next->operand_begin(), next->operand_end());
    getUsedValuesDefinedAbove(next->getRegions(), used);
    for (Value value : used)
      if (Operation *producer = value.getDefiningOp())
        candidates.insert(producer);
    next->erase();
  }
}

void eraseDeadOps(ModuleOp module) {
  auto blobs = referencedBlobs(module);
  for (Block *block : graphBlocks(module))
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
      if (isOpTriviallyDead(&op))
        op.erase();
  releaseUnusedConstants(module, blobs);
}

Operation *soleUser(Value value) {
  return value.use_empty() || !llvm::all_equal(value.getUsers()) ? nullptr : *value.user_begin();
}

bool isReshape(Operation *op) {
  return isa_and_nonnull<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

void addSources(Operation *op, Location loc) { op->setLoc(fuseSources({op->getLoc(), loc})); }

void bypassLayer(Operation *op, Value value, Location sources) {
  Value computed = value;
  while (isReshape(computed.getDefiningOp()) || computed.getDefiningOp<tensor::ExtractSliceOp>())
    computed = computed.getDefiningOp()->getOperand(0);
  if (Operation *producer = computed.getDefiningOp())
    addSources(producer, sources);
  else
    for (Operation *user : op->getUsers())
      addSources(user, sources);
  replaceLayer(op, value);
}

bool differByUnitDims(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  return withoutUnitDims(a) == withoutUnitDims(b);
}

Value reshapeUnitDims(OpBuilder &builder, Location loc, Value tensor, ArrayRef<int64_t> shape) {
  while (isReshape(tensor.getDefiningOp()) && tensorType(tensor).getShape() != shape) {
    Value source = tensor.getDefiningOp()->getOperand(0);
    if (!differByUnitDims(tensorType(source).getShape(), shape))
      break;
    tensor = source;
  }
  RankedTensorType type = tensorType(tensor);
  if (type.getShape() == shape)
    return tensor;
  SmallVector<int64_t> core = withoutUnitDims(shape);
  if (type.getRank() != std::ssize(core))
    tensor = tensor::CollapseShapeOp::create(builder, loc, type.clone(core), tensor,
                                             unitDimGroups(type.getShape()));
  if (core.size() == shape.size())
    return tensor;
  SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, tensor);
  for (auto [axis, size] : llvm::enumerate(shape))
    if (size == 1)
      sizes.insert(sizes.begin() + axis, builder.getIndexAttr(1));
  return tensor::ExpandShapeOp::create(builder, loc, type.clone(shape), tensor,
                                       unitDimGroups(shape), sizes);
}

} // namespace ferrule
