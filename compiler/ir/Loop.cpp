#include "ir/Loop.h"

#include "ir/BlockLayout.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "ir/LoopDialect.cpp.inc"
#include "ir/LoopEnums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/LoopTypes.cpp.inc"
#define GET_OP_CLASSES
#include "ir/LoopOps.cpp.inc"

using namespace mlir;

namespace ferrule::loop {

void LoopDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/LoopOps.cpp.inc"
      >();
  addTypes<HandleType>();
}

void ViewOp::build(OpBuilder &builder, OperationState &state, Value root, Value offset,
                   ArrayRef<OpFoldResult> sizes, ArrayRef<OpFoldResult> strides) {
  auto [staticSizes, dynamicSizes] = decomposeMixedValues(sizes);
  auto [staticStrides, dynamicStrides] = decomposeMixedValues(strides);
  auto layout = StridedLayoutAttr::get(builder.getContext(), ShapedType::kDynamic, staticStrides);
  build(builder, state, MemRefType::get(staticSizes, getElementTypeOrSelf(root), layout), root,
        offset, dynamicSizes, dynamicStrides);
}

SmallVector<OpFoldResult> ViewOp::getMixedSizes() {
  return getMixedValues(getType().getShape(), getSizes(), getContext());
}

SmallVector<OpFoldResult> ViewOp::getMixedStrides() {
  return getMixedValues(getType().getStridesAndOffset().first, getStrides(), getContext());
}

LogicalResult ViewOp::verify() {
  MemRefType root = getRoot().getType();
  if (!root.getLayout().isIdentity() || root.getElementType() != getType().getElementType())
    return emitOpError("needs a dense root of its own element type");
  if (getType().getNumDynamicDims() != getSizes().size() ||
      llvm::count_if(getType().getStridesAndOffset().first, ShapedType::isDynamic) !=
          std::ssize(getStrides()))
    return emitOpError("needs one operand per dynamic size and stride");
  return success();
}

void PointerOp::build(OpBuilder &builder, OperationState &state, Value root, Value offset) {
  build(builder, state, MemRefType::get({ShapedType::kDynamic}, getElementTypeOrSelf(root)), root,
        offset);
}

void TileOp::build(OpBuilder &builder, OperationState &state, TileKind kind, Value input,
                   Value weights, Value bias, Value output) {
  for (Value operand : {input, weights, bias, output})
    if (operand)
      state.addOperands(operand);
  state.addRegion();
  auto &properties = state.getOrAddProperties<Properties>();
  properties.kind = TileKindAttr::get(builder.getContext(), kind);
  properties.operandSegmentSizes = {1, weights ? 1 : 0, 0, 0, bias ? 1 : 0, 0, 1, 0, 0};
}

void TileOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  nn::addDestinationStyleEffects(*this, effects);
}

static LogicalResult verifyBlocks(TileOp tile) {
  BlockLayout layout(tile.getBlockFormatAttr());
  MemRefType input = tile.getInput().getType();
  if (tile.getKind() != TileKind::Matmul || !tile.getAccumulatorType().isF32() ||
      input.getDimSize(0) != 1 || input.getDimSize(2) != 1 || input.getDimSize(4) != layout.depth ||
      tile.getWeights().getType().getDimSize(4) != layout.bytes)
    return tile.emitOpError("takes blocks only as a float matmul of one row, and only whole ones");
  if (input.getElementType().isF32() == static_cast<bool>(tile.getInputScales()))
    return tile.emitOpError("has input scales exactly if it multiplies blocks by bytes");
  return success();
}

LogicalResult TileOp::verify() {
  bool multiplies = getKind() == TileKind::Matmul || getKind() == TileKind::Depthwise;
  if (multiplies != static_cast<bool>(getWeights()))
    return emitOpError("has weights exactly if it is a matmul or depthwise");
  if (multiplies && getWeights().getType().getDimSize(4) < 1)
    return emitOpError("needs a static group size");
  if (getWeightZeroPoints() && (getKind() != TileKind::Matmul || !getAccumulatorType().isF32() ||
                                !getElementTypeOrSelf(getWeights()).isInteger(8)))
    return emitOpError("takes zero points only for the 8-bit weights of a float matmul");
  if (getBlockFormat() && failed(verifyBlocks(*this)))
    return failure();
  if (getWeightFloat() && (!multiplies || !getElementTypeOrSelf(getWeights()).isInteger(16)))
    return emitOpError("holds 16-bit floats in i16 weights");
  if (getShortSum() &&
      (getKind() != TileKind::Matmul || (*getShortSum() != 2 && *getShortSum() != 4)))
    return emitOpError("has short sums only as a matmul, of 2 or 4 products");
  MemRefType output = getOutput().getType();
  if (output.isDynamicDim(0) || output.isDynamicDim(1))
    return emitOpError("needs static rows and columns");
  if (getKind() == TileKind::WinogradInput || getKind() == TileKind::WinogradOutput) {
    int64_t points = getInput().getType().getDimSize(2);
    int64_t expected = getKind() == TileKind::WinogradInput ? points : points - 2;
    if ((points != 4 && points != 6) || getInput().getType().getDimSize(3) != points ||
        output.getDimSize(0) != expected || output.getDimSize(1) != expected)
      return emitOpError("supports only F(2x2, 3x3) and F(4x4, 3x3)");
  }
  for (OperandRange pair : {getSkip(), getPrefetch()})
    if (!pair.empty() && pair.size() != 2)
      return emitOpError("takes skip and prefetch as pairs");
  if (!llvm::all_of(getExtraMapList(), [](AffineMap map) { return map.isIdentity(); }))
    return emitOpError("broadcasts extra operands with strides, not maps");
  if (getMicrokernel() && (!getEpilogue().empty() || !getSkip().empty()))
    return emitOpError("cannot have a microkernel together with an epilogue or a skip");
  return success();
}

LogicalResult IsBalancedOp::verify() {
  MemRefType square = getSquare().getType();
  if (!square.hasStaticShape() || square.getDimSize(0) != square.getDimSize(1) ||
      (square.getDimSize(0) != 4 && square.getDimSize(0) != 6) || !square.isLastDimUnitStride())
    return emitOpError("needs a static square of 4 or 6 pixels a side, with adjacent channels");
  if (getGains().getType().getDimSize(0) != square.getDimSize(2) ||
      !getGains().getType().isLastDimUnitStride())
    return emitOpError("needs adjacent gains, one for each channel");
  return success();
}

void ScopeOp::build(OpBuilder &builder, OperationState &state, StringRef name) {
  state.getOrAddProperties<Properties>().name = builder.getStringAttr(name);
  state.addRegion()->emplaceBlock();
}

void RangesOp::build(OpBuilder &builder, OperationState &state, Value count) {
  state.addOperands(count);
  state.addRegion()->emplaceBlock().addArguments({count.getType(), count.getType()},
                                                 {state.location, state.location});
}

LogicalResult RangesOp::verify() {
  if (getBody()->getNumArguments() != 2 ||
      !llvm::all_of(getBody()->getArgumentTypes(), llvm::IsaPred<IndexType>))
    return emitOpError("needs a body that takes two indices");
  return success();
}

LogicalResult AllReduceOp::verifyRegions() {
  Block &body = getCombiner().front();
  auto yield = body.empty() ? nn::YieldOp() : dyn_cast<nn::YieldOp>(body.back());
  SmallVector<Type> pair(2, getType());
  if (!llvm::equal(body.getArgumentTypes(), pair) || !yield ||
      !llvm::equal(yield->getOperandTypes(), ArrayRef(pair).take_front()))
    return emitOpError("needs a combiner that takes two values of its type and yields one");
  if ((*this)->getParentRegion() == getIdentity().getParentRegion())
    return emitOpError("needs an identity that is defined outside the loop");
  return success();
}

template <typename Op>
static void addPackedCallEffects(Op call, SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &operand : call->getOpOperands())
    if (isa<MemRefType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  for (OpOperand &output : call.getOutputsMutable())
    effects.emplace_back(MemoryEffects::Write::get(), &output);
  // The callee may have state of its own.
  effects.emplace_back(MemoryEffects::Write::get());
}

void CallPackedOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addPackedCallEffects(*this, effects);
}

void CallPackedLoweredOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addPackedCallEffects(*this, effects);
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto task = symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getTaskAttr());
  SmallVector<Type> expected(getArguments().getTypes());
  expected.append(2, IndexType::get(getContext()));
  if (!task || task.getArgumentTypes() != ArrayRef(expected) || task.getNumResults() != 0)
    return emitOpError("must name a function that takes its operands and a range");
  return success();
}

LayerInfo LayerInfo::from(DictionaryAttr attribute) {
  auto text = [&](StringRef name) {
    auto value = attribute.getAs<StringAttr>(name);
    return value ? value.str() : "";
  };
  auto macs = attribute.getAs<IntegerAttr>("macs");
  return {text("kernel"), text("dtype"), macs ? macs.getInt() : 0};
}

DictionaryAttr LayerInfo::toAttribute(MLIRContext *context) const {
  Builder builder(context);
  return builder.getDictionaryAttr({{"kernel", builder.getStringAttr(kernel)},
                                    {"dtype", builder.getStringAttr(dtype)},
                                    {"macs", builder.getI64IntegerAttr(macs)}});
}

Value underlyingBuffer(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>()) {
    if (isa<memref::ViewOp>(view))
      break;
    buffer = view.getViewSource();
  }
  return buffer;
}

} // namespace ferrule::loop
