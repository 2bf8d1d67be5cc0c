// The statements that call the platform: its library of layers, and its transfers. Its header
// defines the macros.
#include "emit/CExpressions.h"
#include "emit/CStatementPrinter.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ferrule {

LogicalResult CStatementPrinter::printChecked(Operation *op, SmallVector<std::string> call) {
  if (!context.target.platform.checksLayers ||
      !mark::kLayer.isOn(op->getParentOfType<func::FuncOp>()))
    return op->emitOpError("must be in a layer, on a target that has a library of layers");
  context.program.imports.insert(call.front());
  out.list("FR_CALL(", call, ");", op->getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(loop::DmaStartOp op) {
  MemRefType run = op.getSource().getType();
  if (!run.hasStaticShape() || !run.isLastDimUnitStride())
    return op.emitOpError("needs a contiguous run of a static size");
  int64_t bytes = run.getNumElements() * elementBytes(run.getElementType());
  return printChecked(op, {"tvm_dsp_dma_copy", "0", argument(Value(op.getTarget())),
                           argument(Value(op.getSource())), std::to_string(bytes), "0"});
}

LogicalResult CStatementPrinter::print(loop::DmaWaitOp op) {
  return printChecked(op, {"tvm_dsp_dma_wait", "0", "0"});
}

LogicalResult CStatementPrinter::print(loop::FastMemoryOp op) {
  out.line(formatv("FR_RETURN_IF_ERROR(fr_require_l2({0}));", op.getType().getNumElements()));
  out.line(formatv("uint8_t *const {0} = tvm_dsp_get_l2_base();", bind(op, "l2")));
  return success();
}

LogicalResult CStatementPrinter::print(loop::LibraryCallOp op) {
  SmallVector<std::string> call{op.getCallee().str()};
  for (Value value : op.getArguments())
    call.push_back(op.getUntypedPointers() && isa<MemRefType>(value.getType())
                       ? "(void *)" + operand(value)
                       : argument(value));
  return printChecked(op, call);
}

void CStatementPrinter::printLayerCall(func::CallOp op, const std::string &function, size_t layer,
                                       ArrayRef<std::string> arguments) {
  std::string name = stringLiteral(context.program.layers[layer].name);
  out.list("FR_LAYER(" + name + ", " + function + "(", arguments, "));", op.getLoc());
}

} // namespace ferrule
