#include "analysis/Sizes.h"
#include "graph/fuse/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/LayerTag.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_EXPOSELAYERSPASS
#include "graph/fuse/Passes.h.inc"

namespace {

/// The layer that computes `value`, or null if it is only a view of an input or a constant.
Operation *layerBehind(Value value) {
  Operation *op = value.getDefiningOp();
  while (isReshape(op))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_nonnull<nn::AccumulatingOpInterface, linalg::GenericOp, tensor::ConcatOp,
                         tensor::PadOp>(op)
             ? op
             : nullptr;
}

/// The sizes of `tensor` over the signature's dimensions; null if they depend on anything else.
AffineMap symbolicShape(OpBuilder &builder, Value tensor, unsigned numDims) {
  SmallVector<AffineExpr> shape;
  for (OpFoldResult size : sizesOf(builder, tensor.getLoc(), tensor)) {
    if (std::optional<int64_t> constant = getConstantIntValue(size)) {
      shape.push_back(builder.getAffineConstantExpr(*constant));
      continue;
    }
    AffineMap map = builder.getSymbolIdentityMap();
    SmallVector<Value> operands{cast<Value>(size)};
    affine::fullyComposeAffineMapAndOperands(&map, &operands);
    SmallVector<AffineExpr> symbols;
    for (Value operand : operands) {
      auto argument = dyn_cast<BlockArgument>(operand);
      if (!argument || argument.getArgNumber() >= numDims)
        return {};
      symbols.push_back(builder.getAffineSymbolExpr(argument.getArgNumber()));
    }
    shape.push_back(
        map.getResult(0).replaceDimsAndSymbols(ArrayRef(symbols).take_front(map.getNumDims()),
                                               ArrayRef(symbols).drop_front(map.getNumDims())));
  }
  return AffineMap::get(0, numDims, shape, builder.getContext());
}

std::string dtypeOf(Value tensor, const LayerTag &tag) {
  std::string bits = std::to_string(tensorType(tensor).getElementTypeBitWidth());
  return (!tag.quantization ? "f" : tag.isUnsigned ? "u" : "i") + bits;
}

struct ExposeLayers : impl::ExposeLayersPassBase<ExposeLayers> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    FailureOr<Signature> signature = entry ? Signature::read(entry) : FailureOr<Signature>();
    if (failed(signature))
      return signalPassFailure();
    auto terminator = cast<func::ReturnOp>(entry.front().getTerminator());
    OpBuilder builder(terminator);
    DenseSet<Operation *> exposed;
    StringSet<> names;
    for (Operation &op : entry.front()) {
      std::optional<LayerTag> tag = LayerTag::of(&op);
      Operation *layer = tag ? layerBehind(op.getResult(0)) : nullptr;
      if (!layer || !exposed.insert(layer).second || !names.insert(tag->node).second)
        continue;
      builder.setInsertionPointAfter(&op);
      Value copy = createTransposingCopy(builder, op.getLoc(), op.getResult(0),
                                         invertPermutationVector(tag->order));
      if (AffineMap shape = symbolicShape(builder, copy, signature->dims.size())) {
        terminator.getOperandsMutable().append(copy);
        signature->outputs.push_back({tag->node, dtypeOf(copy, *tag), shape, tag->quantization});
      }
    }
    entry.walk(LayerTag::removeFrom);
    entry.setType(builder.getFunctionType(entry.getArgumentTypes(), terminator.getOperandTypes()));
    signature->write(entry);
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace ferrule
