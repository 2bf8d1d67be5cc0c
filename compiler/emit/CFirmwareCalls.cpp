// The statements that call TI's firmware. Each returns from its layer if the call fails.
#include "emit/CStatementPrinter.h"
#include "ir/LibraryCall.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ferrule {
namespace {

void appendNumbers(SmallVectorImpl<std::string> &arguments, ArrayRef<int64_t> numbers) {
  for (int64_t number : numbers)
    arguments.push_back(std::to_string(number));
}

} // namespace

LogicalResult CStatementPrinter::printChecked(Operation *op, SmallVector<std::string> call) {
  if (!context.isFirmware || !op->getParentOfType<func::FuncOp>()->hasAttr(loop::kLayerAttr))
    return op->emitOpError("must be in a layer, on a target that has the firmware");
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

LogicalResult CStatementPrinter::print(nn::PoolOp op) {
  std::optional<LibraryCall> call = LibraryCall::of(op);
  if (!call || !op.getWindow() || !op.getInput().getType().hasStaticShape())
    return op.emitOpError("cannot be printed as C");
  SmallVector<std::string> arguments{call->function, argument(Value(op.getInput())),
                                     argument(Value(op.getOutput()))};
  appendNumbers(arguments, op.getInput().getType().getShape());
  appendNumbers(arguments, op.getOutput().getType().getShape().take_back(2));
  for (ArrayRef<int64_t> pair : {*op.getWindow(), op.getStrides(), op.getPads().take_front(2)})
    appendNumbers(arguments, pair);
  return printChecked(op, arguments);
}

LogicalResult CStatementPrinter::print(nn::ConvOp op) {
  std::optional<LibraryCall> call = LibraryCall::of(op);
  auto bias = op.getBias() ? op.getBias().getDefiningOp<loop::ViewOp>() : loop::ViewOp();
  if (!call || !bias || op.getExtras().size() != 2 || !op.getInput().getType().hasStaticShape())
    return op.emitOpError("cannot be printed as C");
  ArrayRef<int64_t> input = op.getInput().getType().getShape();
  ArrayRef<int64_t> weights = op.getWeights().getType().getShape();
  // The sliced wrapper takes whole arrays, and moves to the tile's first channel itself.
  bool isSliced = call->function == "mmalib_conv2d_i8" && !isZeroInteger(bias.getOffset());
  std::string first = operand(bias.getOffset());

  SmallVector<std::string> arguments{call->function + (isSliced ? "_sliced" : "")};
  for (auto [number, buffer] : llvm::enumerate(op->getOperands())) {
    std::string text = operand(buffer);
    if (isSliced && buffer == op.getOutput())
      text = formatv("({0} - {1} * {2})", text, first,
                     llvm::product_of(op.getOutput().getType().getShape().take_back(2)));
    else if (isSliced && number >= 2)
      text = operand(buffer.getDefiningOp<loop::ViewOp>().getRoot());
    arguments.push_back("(void *)" + text);
  }
  if (op.getLayout() == nn::Layout::NHWC) {
    appendNumbers(arguments, {input[1] * input[2], weights[1], weights[0]});
    return printChecked(op, arguments);
  }
  appendNumbers(arguments, input.drop_front());
  if (!StringRef(call->function).contains("depthwise"))
    appendNumbers(arguments, weights[0]);
  ArrayRef<int64_t> pads = op.getPads();
  appendNumbers(arguments, weights.take_back(2));
  appendNumbers(arguments, op.getStrides());
  appendNumbers(arguments, {pads[0], pads[2], pads[1], pads[3]});
  if (isSliced)
    arguments.push_back(argument(Value(bias.getOffset())));
  else if (op.getGroups() > 1)
    appendNumbers(arguments, op.getGroups());
  return printChecked(op, arguments);
}

void CStatementPrinter::printLayerCall(func::CallOp op, const std::string &function, size_t layer,
                                       ArrayRef<std::string> arguments) {
  std::string name = stringLiteral(context.program.layers[layer].name);
  out.list("FR_LAYER(" + name + ", " + function + "(", arguments, "));", op.getLoc());
}

} // namespace ferrule
