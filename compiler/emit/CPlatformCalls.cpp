// The statements that call the platform: its library of layers, and its transfers. Its header
// defines the macros.
#include "emit/CExpressions.h"
#include "emit/CStatementPrinter.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ferrule {

LogicalResult CStatementPrinter::printInLayer(Operation *op, StringRef macro,
                                              ArrayRef<std::string> arguments) {
  // Where the call can fail, the macro returns the layer's status.
  if (!mark::kLayer.isOn(op->getParentOfType<func::FuncOp>()))
    return op->emitOpError("must be in a layer");
  out.list(macro.str() + "(", arguments, ");", op->getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(loop::DmaStartOp op) {
  MemRefType run = op.getSource().getType();
  if (!run.hasStaticShape() || !run.isLastDimUnitStride())
    return op.emitOpError("needs a contiguous run of a static size");
  int64_t bytes = run.getNumElements() * elementBytes(run.getElementType());
  return printInLayer(
      op, "FR_DMA_START",
      {argument(Value(op.getTarget())), argument(Value(op.getSource())), std::to_string(bytes)});
}

LogicalResult CStatementPrinter::print(loop::DmaWaitOp op) {
  return printInLayer(op, "FR_DMA_WAIT", {});
}

LogicalResult CStatementPrinter::print(loop::StreamOpenOp op) {
  auto vector = cast<VectorType>(op.getVector());
  out.list("FR_OPEN_STREAM(",
           {std::to_string(op.getEngine()),
            accessSuffix(op.getBuffer(), vector, op.getIsUnsigned()),
            formatv("&{0}[{1}]", operand(op.getBuffer()), argument(Value(op.getOffset()))),
            std::to_string(op.getCount())},
           ");", op.getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(loop::StreamCloseOp op) {
  out.line(formatv("FR_CLOSE_STREAM({0});", op.getEngine()), op.getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(loop::FastMemoryOp op) {
  out.line(formatv("FR_REQUIRE_FAST_MEMORY({0});", op.getType().getNumElements()));
  out.line(formatv("uint8_t *const {0} = FR_FAST_MEMORY();", bind(op, "fast")));
  return success();
}

LogicalResult CStatementPrinter::print(loop::LibraryCallOp op) {
  if (!context.target.platform.hasLayerLibrary)
    return op.emitOpError("needs a target that has a library of layers");
  context.program.imports.insert(op.getCallee().str());
  SmallVector<std::string> call{op.getCallee().str()};
  for (Value value : op.getArguments())
    call.push_back(op.getUntypedPointers() && isa<MemRefType>(value.getType())
                       ? "(void *)" + operand(value)
                       : argument(value));
  return printInLayer(op, "FR_CALL", call);
}

void CStatementPrinter::printLayerCall(func::CallOp op, const std::string &function, size_t layer,
                                       ArrayRef<std::string> arguments) {
  std::string name = stringLiteral(context.program.layers[layer].name);
  out.list("FR_LAYER(" + name + ", " + function + "(", arguments, "));", op.getLoc());
}

} // namespace ferrule
