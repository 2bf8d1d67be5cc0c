#include "graph/layout/Reformulations.h"

#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/LayerTag.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace ferrule {

linalg::GenericOp createDotProducts(OpBuilder &builder, nn::MatmulOp op) {
  Location loc = op.getLoc();
  unsigned rank = tensorType(op.getResult()).getRank();
  auto mapOf = [&](Value operand, unsigned row, unsigned column) {
    SmallVector<AffineExpr> indices;
    for (auto [axis, size] : llvm::enumerate(tensorType(operand).getShape().drop_back(2)))
      indices.push_back(size == 1 ? builder.getAffineConstantExpr(0)
                                  : builder.getAffineDimExpr(axis));
    indices.append({builder.getAffineDimExpr(row), builder.getAffineDimExpr(column)});
    return AffineMap::get(rank + 1, 0, indices, builder.getContext());
  };
  Value zero = arith::ConstantOp::create(builder, loc, builder.getF32FloatAttr(0));
  Value zeros = linalg::FillOp::create(builder, loc, zero, op.getOutput()).getResult(0);
  SmallVector<utils::IteratorType> iterators(rank, utils::IteratorType::parallel);
  iterators.push_back(utils::IteratorType::reduction);
  return linalg::GenericOp::create(
      builder, loc, zeros.getType(), ValueRange{op.getInput(), op.getWeights()}, zeros,
      {mapOf(op.getInput(), rank - 2, rank), mapOf(op.getWeights(), rank, rank - 1),
       builder.getMultiDimIdentityMap(rank + 1).getMajorSubMap(rank)},
      iterators, [&](OpBuilder &inner, Location, ValueRange elements) {
        Value product = arith::MulFOp::create(inner, loc, elements[0], elements[1]);
        Value sum = arith::AddFOp::create(inner, loc, elements[2], product);
        linalg::YieldOp::create(inner, loc, sum);
      });
}

Value addBiasAfter(OpBuilder &builder, nn::ConvOp conv) {
  Location loc = conv.getLoc();
  BodyBuilder body(loc);
  AffineMap identity = body.getMultiDimIdentityMap(4);
  Value sum = body.read(conv.getResult(), identity);
  sum = arith::AddFOp::create(body, loc, sum, body.read(conv.getBias(), identity.getSubMap(1)));
  conv.getBiasMutable().clear();
  LayerTag::removeFrom(conv);
  return body.finishGeneric(builder, sum, conv.getResult()).getResult(0);
}

void permuteWeightRows(OpBuilder &builder, tensor::CollapseShapeOp op, ArrayRef<int64_t> written,
                       ArrayRef<int64_t> actual) {
  ArrayRef<int64_t> shape = op.getSrcType().getShape().take_back(written.size());
  SmallVector<int64_t> permutation =
      llvm::map_to_vector(actual, [&](int64_t a) { return a - written.front(); });
  SmallVector<int64_t> sizes = applyPermutation(shape, permutation);
  SmallVector<int64_t> strides = applyPermutation(computeStrides(shape), permutation);
  SmallVector<int64_t> rows =
      llvm::map_to_vector(llvm::seq(llvm::product_of(shape)), [&](int64_t i) {
        return linearize(delinearize(i, computeStrides(sizes)), strides);
      });
  for (Operation *user : op->getUsers()) {
    OpOperand &weights = cast<nn::MatmulOp>(user).getWeightsMutable();
    weights.set(
        gatherConstant(builder, weights.get(), tensorType(weights.get()).getRank() - 2, rows));
  }
  LayerTag::removeFrom(op);
}

} // namespace ferrule
