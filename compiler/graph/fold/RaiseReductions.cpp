#include "analysis/Sizes.h"
#include "graph/fold/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cmath>

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_RAISEREDUCTIONSPASS
#include "graph/fold/Passes.h.inc"

namespace {

/// The kind of pool that `op` is, if it only takes the sum or the maximum along some axes.
std::optional<nn::PoolKind> kindOf(linalg::GenericOp op) {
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

/// Whether `value` is only reshaped, or mapped element by element, before it is quantised.
bool isQuantizedNext(Value value) {
  Operation *user = soleUser(value);
  linalg::GenericOp generic = asElementwise(user);
  if (isReshape(user) || (generic && generic.getNumDpsInputs() == 1))
    return isQuantizedNext(user->getResult(0));
  return isa_and_nonnull<nn::QuantizeOp>(user);
}

/// Adds the groups that turn `count` dimensions from `first` on into at most two.
void appendGroups(SmallVectorImpl<ReassociationIndices> &groups, int64_t first, int64_t count) {
  if (count > 1)
    groups.push_back(llvm::to_vector<2>(llvm::seq(first, first + count - 1)));
  if (count > 0)
    groups.push_back({first + count - 1});
}

void raiseToPool(linalg::GenericOp op) {
  std::optional<nn::PoolKind> kind = kindOf(op);
  if (!kind)
    return;
  Value input = op.getInputs()[0];
  AffineMap outputMap = op.getIndexingMapsArray()[1];
  int64_t kept = op.getNumParallelLoops();
  int64_t reduced = op.getNumReductionLoops();
  bool isImage = kept == 2 && reduced == 2;
  if (!outputMap.isProjectedPermutation() || outputMap.getNumResults() != kept ||
      llvm::is_contained(tensorType(input).getShape(), 0) ||
      !(isImage || (input.getDefiningOp<nn::DequantizeOp>() && isQuantizedNext(op.getResult(0)))))
    return;

  // The kept axes become batch and channels, and the others height and width. Layout conversion
  // makes the transposition free where the data already lies that way.
  OpBuilder builder(op);
  Location loc = op.getLoc();
  Type real = builder.getF32Type();
  SmallVector<int64_t> order;
  for (int64_t axis : llvm::seq(kept))
    order.push_back(outputMap.getDimPosition(axis));
  for (int64_t axis : llvm::seq(kept + reduced))
    if (!outputMap.isFunctionOfDim(axis))
      order.push_back(axis);
  if (!isIdentityPermutation(order)) {
    Value output = tensor::EmptyOp::create(
        builder, loc, applyPermutation(sizesOf(builder, loc, input), order), real);
    input = linalg::TransposeOp::create(builder, loc, input, output, order)->getResult(0);
  }
  SmallVector<ReassociationIndices> keptGroups;
  appendGroups(keptGroups, 0, kept);
  SmallVector<ReassociationIndices> groups = keptGroups;
  appendGroups(groups, kept, reduced);
  if (groups.size() < order.size())
    input = tensor::CollapseShapeOp::create(builder, loc, input, groups);
  SmallVector<int64_t> shape(tensorType(input).getShape());
  SmallVector<int64_t> keptShape(shape.begin(), shape.begin() + keptGroups.size());
  shape.insert(shape.begin(), 2 - keptGroups.size(), 1);
  shape.insert(shape.begin() + 2, 4 - shape.size(), 1);
  input = reshapeUnitDims(builder, loc, input, shape);

  SmallVector<OpFoldResult> sizes = sizesOf(builder, loc, input);
  sizes[2] = sizes[3] = builder.getIndexAttr(1);
  Value output = tensor::EmptyOp::create(builder, loc, sizes, real);
  Value result =
      nn::PoolOp::create(builder, loc, input, output, *kind, nn::Layout::NCHW).getResult();
  result = reshapeUnitDims(builder, loc, result, keptShape);
  if (kept > 2)
    result = tensor::ExpandShapeOp::create(builder, loc, op.getResult(0).getType(), result,
                                           keptGroups, sizesOf(builder, loc, op.getResult(0)));
  replaceLayer(op, result);
}

struct RaiseReductions : impl::RaiseReductionsPassBase<RaiseReductions> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      if (auto generic = dyn_cast<linalg::GenericOp>(op))
        raiseToPool(generic);
    });
  }
};

} // namespace
} // namespace ferrule
