#include "graph/layout/Preferences.h"

#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "ir/LibraryCall.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace ferrule {

bool enlargesForOutput(linalg::GenericOp op, Value source) {
  RankedTensorType from = tensorType(source), to = tensorType(op.getResult(0));
  if (!from.hasStaticShape() || !to.hasStaticShape() ||
      from.getNumElements() >= to.getNumElements())
    return false;
  Operation *user = op;
  while (user && user->getNumResults() == 1 && asParallel(user))
    user = soleUser(user->getResult(0));
  return user && user->hasTrait<OpTrait::IsTerminator>();
}

bool isOnlyReturned(Value value) {
  constexpr int kLongestChain = 16;
  for (int step = 0; step < kLongestChain; ++step) {
    Operation *user = soleUser(value);
    if (!user || (!isReshape(user) && !asElementwise(user)))
      return isa_and_nonnull<func::ReturnOp>(user);
    value = user->getResult(0);
  }
  return false;
}

bool prefersPlanes(nn::ConvOp conv) {
  constexpr int64_t kFewFilters = 4, kShortSum = 64, kShortestRow = 24, kResultsPerCopy = 4;
  if (conv.getLayout() != nn::Layout::NCHW || !getElementTypeOrSelf(conv.getInput()).isF32() ||
      !getElementTypeOrSelf(conv.getWeights()).isF32() || !conv.getEpilogue().empty() ||
      conv.getInputDilations() != ArrayRef<int64_t>{1, 1} || isConstant(conv.getInput()))
    return false;
  ArrayRef<int64_t> weights = tensorType(conv.getWeights()).getShape();
  int64_t width = tensorType(conv.getResult()).getDimSize(3);
  int64_t terms = llvm::product_of(weights.drop_front());
  bool isStrided = conv.getStrides()[1] != 1;
  if (weights[0] <= kFewFilters && !isStrided)
    return ShapedType::isDynamic(width) || width >= kShortestRow;
  // A stride means copying each window, and that copy must be much smaller than the result.
  return ShapedType::isStatic(width) && width >= kShortestRow && terms <= kShortSum &&
         (!isStrided || terms * kResultsPerCopy <= weights[0] / conv.getGroups()) &&
         isOnlyReturned(conv.getResult());
}

bool prefersDotProducts(nn::MatmulOp op) {
  constexpr int64_t kMostRows = 8;
  RankedTensorType type = tensorType(op.getResult());
  int64_t rows = type.getDimSize(type.getRank() - 2);
  return !LibraryCall::marks(op) && !op.getBias() && op.getEpilogue().empty() &&
         getElementTypeOrSelf(op.getWeights()).isF32() && ShapedType::isStatic(rows) &&
         rows <= kMostRows;
}

bool feedsOnlyConstantMatmuls(tensor::CollapseShapeOp op) {
  return !ShapedType::isDynamic(op.getType().getShape().back()) &&
         llvm::all_of(op->getUses(), [](OpOperand &use) {
           auto matmul = dyn_cast<nn::MatmulOp>(use.getOwner());
           return matmul && use.getOperandNumber() == 0 && isConstant(matmul.getWeights());
         });
}

} // namespace ferrule
