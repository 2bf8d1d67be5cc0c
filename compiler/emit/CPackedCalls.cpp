// Assertions, and the statements of the packed calling convention. Each returns from its function
// if it fails.
#include "analysis/StateChecks.h"
#include "emit/CExpressions.h"
#include "emit/CStatementPrinter.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ferrule {

bool isPackedOperation(Operation *op) {
  return isa<loop::AbiAllocaOp, loop::AbiGetOp, loop::AbiSetOp, loop::AbiBufferOp,
             loop::AbiTensorOp, loop::CallPackedLoweredOp>(op);
}

bool CModuleContext::canFail(func::FuncOp function) {
  if (auto [known, isNew] = failing.try_emplace(function, false); !isNew)
    return known->second;
  WalkResult found = function.walk([&](Operation *op) {
    auto call = dyn_cast<func::CallOp>(op);
    return WalkResult(failure(isa<loop::AssertOp, loop::CallPackedLoweredOp>(op) ||
                              (call && canFail(symbols.lookup<func::FuncOp>(call.getCallee())))));
  });
  return failing[function] = found.wasInterrupted();
}

LogicalResult CStatementPrinter::print(loop::AssertOp op) {
  auto function = op->getParentOfType<func::FuncOp>();
  bool reports =
      context.program.reports && function == findEntry(function->getParentOfType<ModuleOp>());
  const Signature &signature = context.program.signature;
  const auto *room = llvm::find_if(
      signature.dims, [&](const SymbolicDim &dim) { return dim.name == op.getMessage(); });
  out.open(formatv("if (!{0}) {{", operand(op.getCondition())), op.getLoc());
  if (reports && op.getKind() == kRoomError && op.getGot() && room != signature.dims.end()) {
    size_t position = room - signature.dims.begin();
    out.list("return fr_report_room(",
             {"report", std::to_string(signature.roomsBefore(position)),
              argument(Value(op.getGot())), argument(Value(function.getArgument(position))),
              std::to_string(room->max)},
             ");", op.getLoc());
  } else if (reports && op.getKind() == kShapeError && !op.getGot()) {
    out.list("return fr_report_unmet(", {"report", stringLiteral(op.getMessage())}, ");",
             op.getLoc());
  } else if (context.target.packedApi) {
    SmallVector<std::string> arguments{stringLiteral(op.getKind()), stringLiteral(op.getMessage()),
                                       op.getGot() ? argument(Value(op.getGot())) : "\"\""};
    out.list(op.getGot() ? "return fr_raise_with(" : "return fr_raise(", arguments, ");",
             op.getLoc());
  } else {
    for (const std::string &line : commentLines(op.getMessage()))
      out.line(line);
    if (op.getGot())
      out.line("(void)" + operand(op.getGot()) + ";", op.getLoc());
    out.line(llvm::StringSwitch<const char *>(op.getKind())
                 .Case(kShapeError, "return FERRULE_ERROR_SHAPE;")
                 .Case(kStateFullError, "return FERRULE_ERROR_STATE_FULL;")
                 .Default("return FERRULE_ERROR_KERNEL;"),
             op.getLoc());
  }
  out.close("}");
  return success();
}

LogicalResult CStatementPrinter::printPacked(Operation *op) {
  if (!context.target.packedApi)
    return op->emitError("the packed calling convention needs -packed-api=1 in the target");
  Location loc = op->getLoc();
  if (auto values = dyn_cast<loop::AbiAllocaOp>(op)) {
    out.line(formatv("fr_packed_value {0}[{1}];", bind(values, "packed"), values.getCount()), loc);
  } else if (auto get = dyn_cast<loop::AbiGetOp>(op)) {
    bool isIndexed =
        get.getField() <= loop::AbiField::IsTensor || get.getField() == loop::AbiField::Extent;
    define(get, formatv("fr_get_{0}({1}{2})", stringifyAbiField(get.getField()),
                        operand(get.getHandle()),
                        isIndexed ? ", " + std::to_string(get.getIndex()) : ""));
  } else if (auto set = dyn_cast<loop::AbiSetOp>(op)) {
    if (set.getField() > loop::AbiField::Tensor)
      return op->emitOpError("can only write the fields of a packed value");
    out.line(formatv("fr_set_{0}({1}, {2}, {3});", stringifyAbiField(set.getField()),
                     operand(set.getHandle()), set.getIndex(), argument(set.getValue())),
             loc);
  } else if (auto buffer = dyn_cast<loop::AbiBufferOp>(op)) {
    StringAttr hint = mark::kName.of(op);
    out.line(formatv("{0} *const {1} = ({0} *)fr_get_data({2});",
                     cType(buffer.getType().getElementType()),
                     bind(buffer, hint ? hint.getValue() : "data"), operand(buffer.getTensor())),
             loc);
  } else if (auto tensor = dyn_cast<loop::AbiTensorOp>(op)) {
    auto numbers = llvm::map_to_vector(op->getOperands().drop_front(),
                                       [&](Value value) { return argument(value); });
    std::string geometry = names.declare("geometry"), name = names.declare("tensor");
    out.list("int64_t " + geometry + "[] = {",
             numbers.empty() ? SmallVector<std::string>{"0"} : numbers, "};", loc);
    out.list("fr_dl_tensor " + name + " = fr_describe_buffer(",
             {argument(Value(tensor.getData())), formatv("{0:x}", tensor.getDtype()),
              std::to_string(tensor.getSizes().size()), geometry},
             ");", loc);
    rebind(tensor, "(&" + name + ")");
  } else {
    auto call = cast<loop::CallPackedLoweredOp>(op);
    out.list("FR_RETURN_IF_ERROR(fr_call_packed(",
             {stringLiteral(call.getCallee()), operand(call.getValues()),
              std::to_string(call.getCount())},
             "));", loc);
  }
  return success();
}

} // namespace ferrule
