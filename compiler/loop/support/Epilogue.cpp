#include "loop/support/Epilogue.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace ferrule {

SmallVector<View> extraViews(LoopBuilder &b, nn::AccumulatingOpInterface op) {
  Indices extents = View::of(b, op.getOutput()).sizes;
  SmallVector<View> views;
  for (auto [extra, map] : llvm::zip(op.getExtras(), op.getExtraMapList()))
    views.push_back(View::of(b, extra).broadcast(map, extents));
  return views;
}

View weightZeroPoints(LoopBuilder &b, nn::MatmulOp matmul) {
  std::optional<ArrayRef<float>> zeroPoints = matmul.getWeightZeroPoints();
  return zeroPoints ? View::of(b, createGlobal(b, "zero_points", *zeroPoints)) : View();
}

void copyEpilogue(LoopBuilder &b, nn::AccumulatingOpInterface op, loop::TileOp tile,
                  ArrayRef<View> extras) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(tile);
  for (const View &extra : extras)
    tile.getExtrasMutable().append(extra.materialize(b));
  if (!extras.empty())
    tile.setExtraMapsAttr(b.getAffineMapArrayAttr(
        SmallVector<AffineMap>(extras.size(), b.getMultiDimIdentityMap(3))));
  IRMapping mapping;
  op.getEpilogue().cloneInto(&tile.getEpilogue(), mapping);
  tile.setInputUnsigned(op.getInputUnsigned());
  if (op.getInputZeroPoint() != 0)
    tile.setInputZeroPoint(op.getInputZeroPoint());
}

nn::ConvOp cloneOnto(LoopBuilder &b, nn::ConvOp conv, Value input, Value output,
                     ArrayRef<Value> extras) {
  auto copy = cast<nn::ConvOp>(b.clone(*conv));
  copy.getInputMutable().assign(input);
  copy.getOutputMutable().assign(output);
  copy.getExtrasMutable().assign(extras);
  copy.setExtraMapsAttr(
      b.getAffineMapArrayAttr(SmallVector<AffineMap>(extras.size(), b.getMultiDimIdentityMap(4))));
  return copy;
}

Value applyEpilogue(LoopBuilder &b, nn::AccumulatingOpInterface op, Value accumulator,
                    ArrayRef<View> extras, ArrayRef<Index> position) {
  if (op.getEpilogue().empty())
    return accumulator;
  SmallVector<Value> arguments{accumulator};
  for (const View &extra : extras)
    arguments.push_back(extra.load(b, position));
  return b.inlineScalarBody(op.getEpilogue().front(), arguments);
}

void renameKernel(Operation *op, StringRef kernel) {
  auto scope = op->getParentOfType<loop::ScopeOp>();
  if (!scope || !scope.getLayer())
    return;
  loop::LayerInfo info = loop::LayerInfo::from(scope.getLayerAttr());
  info.kernel = kernel;
  scope.setLayerAttr(info.toAttribute(op->getContext()));
}

} // namespace ferrule
