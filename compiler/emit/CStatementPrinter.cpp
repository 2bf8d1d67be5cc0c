#include "emit/CStatementPrinter.h"

#include "emit/CExpressions.h"
#include "ir/WorkMarks.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ferrule {
namespace {

StringRef nameHint(Operation *op, StringRef otherwise) {
  StringAttr hint = mark::kName.of(op);
  return hint ? hint.getValue() : otherwise;
}

bool isPrintable(Type type) {
  return !cType(isa<MemRefType>(type) ? getElementTypeOrSelf(type) : type).empty();
}

template <typename Effect> bool isAffected(SymbolTable &symbols, Value buffer) {
  return llvm::any_of(buffer.getUses(), [&](OpOperand &use) {
    auto inCallee = [&](StringRef name, unsigned number) {
      return isAffected<Effect>(symbols, symbols.lookup<func::FuncOp>(name).getArgument(number));
    };
    Operation *user = use.getOwner();
    if (auto call = dyn_cast<func::CallOp>(user))
      return inCallee(call.getCallee(), use.getOperandNumber());
    if (auto launch = dyn_cast<loop::LaunchOp>(user))
      return inCallee(launch.getTask(), use.getOperandNumber() - 1);
    if (isa<ViewLikeOpInterface>(user))
      return isAffected<Effect>(symbols, user->getResult(0));
    return hasEffect<Effect>(user, buffer);
  });
}

} // namespace

bool CModuleContext::isWritten(Value buffer) {
  return isAffected<MemoryEffects::Write>(symbols, buffer);
}

bool CModuleContext::isRead(Value buffer) {
  return isAffected<MemoryEffects::Read>(symbols, buffer);
}

bool CModuleContext::needsContext(func::FuncOp function) {
  return function
      .walk([&](Operation *op) {
        auto call = dyn_cast<func::CallOp>(op);
        bool needs = isa<loop::LaunchOp, memref::GetGlobalOp>(op) ||
                     (call && needsContext(symbols.lookup<func::FuncOp>(call.getCallee())));
        return needs ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

CStatementPrinter::CStatementPrinter(CModuleContext &context)
    : context(context), out(context.writer) {
  for (StringRef reserved : {"context", "opaque", "arguments", "started", "report"})
    names.declare(reserved);
}

std::string CStatementPrinter::bind(Value value, const Twine &hint) {
  return texts[value] = names.declare(hint);
}

std::string CStatementPrinter::argument(Value value) {
  std::string text = operand(value);
  return StringRef(text).starts_with("(") ? text.substr(1, text.size() - 2) : text;
}

std::string CStatementPrinter::argument(OpFoldResult value) {
  std::optional<int64_t> known = getConstantIntValue(value);
  return known ? std::to_string(*known) : argument(cast<Value>(value));
}

std::string CStatementPrinter::pointer(Value buffer, Value offset) {
  if (getConstantIntValue(offset) == 0)
    return operand(buffer);
  return formatv("(&{0}[{1}])", operand(buffer), argument(offset));
}

void CStatementPrinter::define(Value value, const std::string &expression) {
  Operation *op = value.getDefiningOp();
  std::string name = mark::kName.isOn(op) ? names.declare(nameHint(op, "")) : names.temporary();
  texts[value] = name;
  out.line(formatv("const {0} {1} = {2};", cType(value.getType()), name, expression), op->getLoc());
}

LogicalResult CStatementPrinter::print(Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (!llvm::all_of(op.getResultTypes(), isPrintable))
      return op.emitOpError("has a type that C99 cannot hold");
    if (failed(print(&op)))
      return failure();
  }
  return success();
}

LogicalResult CStatementPrinter::print(Operation *op) {
  auto alias = [&](const std::string &text) {
    texts[op->getResult(0)] = text;
    return success();
  };
  if (isPackedOperation(op))
    return printPacked(op);
  if (isa<arith::IndexCastOp>(op) && mark::kNarrow.isOn(op))
    return alias(operand(op->getOperand(0)));
  if (isa<arith::ExtUIOp>(op) && op->getOperand(0).getDefiningOp<vector::GatherOp>())
    return success();
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](loop::AssertOp check) { return print(check); })
      .Case<arith::ConstantOp, affine::AffineApplyOp, scf::ForOp, scf::IfOp, scf::WhileOp,
            func::CallOp, memref::AllocaOp, memref::GetGlobalOp, memref::ViewOp, memref::LoadOp,
            memref::StoreOp, loop::LoadOp, loop::StoreOp, loop::LaunchOp, loop::TileOp,
            loop::IsBalancedOp, nn::LookupOp, loop::DmaStartOp, loop::DmaWaitOp, loop::FastMemoryOp,
            loop::LibraryCallOp, vector::GatherOp, loop::StreamOpenOp, loop::StreamCloseOp>(
          [&](auto typed) { return print(typed); })
      .Case([&](affine::AffineMinOp min) { return printExtreme(op, min.getMap(), "min"); })
      .Case([&](affine::AffineMaxOp max) { return printExtreme(op, max.getMap(), "max"); })
      .Case<loop::ViewOp, loop::PointerOp>(
          [&](auto view) { return alias(pointer(view.getRoot(), view.getOffset())); })
      .Case([&](loop::RewindOp rewind) {
        return alias(formatv("({0} - {1} * {2})", operand(rewind.getView()),
                             operand(rewind.getCount()), rewind.getStride()));
      })
      .Case([&](scf::ExecuteRegionOp region) {
        return region.getRegion().hasOneBlock() && op->getNumResults() == 0
                   ? print(region.getRegion().front())
                   : op->emitOpError("cannot be printed as C");
      })
      .Case([&](vector::CreateMaskOp mask) {
        return alias(formatv("fr_lane_mask({0})", argument(mask.getOperand(0))));
      })
      .Case([&](memref::CastOp cast) { return alias(operand(cast.getSource())); })
      .Case([&](memref::CopyOp copy) {
        if (copy.getTarget().getType().getRank() == 2)
          return printTransposition(copy);
        return printRun(op, "memcpy", copy.getTarget(), copy.getSource());
      })
      .Case(
          [&](linalg::FillOp fill) { return printRun(op, "memset", fill.output(), fill.value()); })
      .Default([&](Operation *) { return printArithmetic(op); });
}

LogicalResult CStatementPrinter::printArithmetic(Operation *op) {
  std::string expression =
      op->getNumResults() == 1
          ? cArithmetic(
                op, [&](Value value) { return operand(value); }, context.isReference)
          : "";
  if (expression.empty())
    return op->emitOpError("cannot be printed as C");
  define(op->getResult(0), expression);
  return success();
}

LogicalResult CStatementPrinter::print(arith::ConstantOp op) {
  std::string literal = cConstant(op.getValue());
  texts[op] = literal;
  return literal.empty() ? op.emitOpError("cannot be printed as C") : success();
}

LogicalResult CStatementPrinter::print(affine::AffineApplyOp op) {
  std::string expression = cIndex(op.getMap().getResult(0), op.getMap().getNumDims(),
                                  op.getOperands(), [&](Value value) { return operand(value); });
  if (mark::kName.isOn(op))
    define(op, expression);
  else
    texts[op] = "(" + expression + ")";
  return success();
}

LogicalResult CStatementPrinter::printExtreme(Operation *op, AffineMap map, StringRef name) {
  std::string result;
  for (AffineExpr expr : map.getResults()) {
    std::string next = cIndex(expr, map.getNumDims(), op->getOperands(),
                              [&](Value value) { return operand(value); });
    result = result.empty() ? next : formatv("fr_{0}_index({1}, {2})", name, result, next).str();
  }
  define(op->getResult(0), result);
  return success();
}

void CStatementPrinter::declareResults(Operation *op) {
  for (Value result : op->getResults()) {
    texts[result] = names.temporary();
    out.line(formatv("{0} {1};", cType(result.getType()), operand(result)), op->getLoc());
  }
}

LogicalResult CStatementPrinter::printAssigning(Block &block, ValueRange variables) {
  if (llvm::any_of(variables.getTypes(), llvm::IsaPred<MemRefType>))
    return block.getParentOp()->emitOpError("cannot yield a buffer in C");
  if (failed(print(block)))
    return failure();
  for (auto [variable, value] : llvm::zip(variables, block.getTerminator()->getOperands()))
    out.line(formatv("{0} = {1};", operand(variable), argument(value)), variable.getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(scf::ForOp op) {
  declareResults(op);
  for (auto [result, initial] : llvm::zip(op.getResults(), op.getInitArgs()))
    out.line(formatv("{0} = {1};", operand(result), argument(initial)), op.getLoc());
  if (mark::kUnroll.isOn(op))
    out.line("FR_UNROLL");
  else if (mark::kIndependent.isOn(op))
    out.line("FR_INDEPENDENT");
  if (std::optional<APInt> trips = op.getStaticTripCount();
      context.target.platform.hintsTripCounts && trips && trips->ugt(1) &&
      op.getOps<scf::ForOp>().empty())
    out.line(formatv("FR_MUST_ITERATE({0})", trips->getZExtValue()));
  std::string name = bind(op.getInductionVar(), nameHint(op, "i"));
  std::string step =
      getConstantIntValue(op.getStep()) == 1 ? "++" + name : name + " += " + argument(op.getStep());
  out.open(formatv("for ({0} {1} = {2}; {1} < {3}; {4}) {{", cType(op.getInductionVar().getType()),
                   name, argument(op.getLowerBound()), argument(op.getUpperBound()), step),
           op.getLoc());
  // Copies, since the values yielded may be one another's.
  for (auto [carried, result] : llvm::zip(op.getRegionIterArgs(), op.getResults()))
    out.line(formatv("const {0} {1} = {2};", cType(result.getType()), bind(carried, "carried"),
                     operand(result)),
             op.getLoc());
  LogicalResult printed = printAssigning(*op.getBody(), op.getResults());
  out.close("}");
  return printed;
}

LogicalResult CStatementPrinter::print(scf::IfOp op) {
  declareResults(op);
  out.open(formatv("if ({0}) {{", argument(Value(op.getCondition()))), op.getLoc());
  if (failed(printAssigning(*op.thenBlock(), op.getResults())))
    return failure();
  if (op.elseBlock()) {
    out.reopen("} else {");
    if (failed(printAssigning(*op.elseBlock(), op.getResults())))
      return failure();
  }
  out.close("}");
  return success();
}

LogicalResult CStatementPrinter::print(scf::WhileOp op) {
  // The results hold what the condition forwards, and `carried` what the body yields.
  declareResults(op);
  Block::BlockArgListType carried = op.getBeforeArguments();
  for (auto [variable, initial] : llvm::zip(carried, op.getInits()))
    out.line(formatv("{0} {1} = {2};", cType(variable.getType()), bind(variable, "carried"),
                     argument(initial)),
             op.getLoc());
  out.open("for (;;) {", op.getLoc());
  if (failed(print(*op.getBeforeBody())))
    return failure();
  scf::ConditionOp test = op.getConditionOp();
  for (auto [result, forwarded, inBody] :
       llvm::zip(op.getResults(), test.getArgs(), op.getAfterArguments())) {
    out.line(formatv("{0} = {1};", operand(result), argument(forwarded)), op.getLoc());
    rebind(inBody, operand(result));
  }
  out.line(formatv("if (!{0})", operand(test.getCondition())), op.getLoc());
  out.line("  break;", op.getLoc());
  LogicalResult printed = printAssigning(*op.getAfterBody(), carried);
  out.close("}");
  return printed;
}

LogicalResult CStatementPrinter::print(func::CallOp op) {
  auto callee = context.symbols.lookup<func::FuncOp>(op.getCallee());
  SmallVector<std::string> arguments;
  // The entry function finds its arena in the context.
  bool isEntry =
      callee.getNumArguments() > 0 && mark::kArena.isOn(callee, callee.getNumArguments() - 1);
  if (isEntry || context.needsContext(callee))
    arguments.emplace_back("context");
  for (Value value : op.getOperands().drop_back(isEntry ? 1 : 0))
    arguments.push_back(argument(value));
  auto layer = context.layerNumbers.find(callee);
  bool isTimed = context.target.profileLayers && layer != context.layerNumbers.end();
  if (isTimed)
    out.line("started = fr_ticks();");
  if (context.target.platform.checksLayers && layer != context.layerNumbers.end())
    printLayerCall(op, context.functions[callee], layer->second, arguments);
  else if (context.canFail(callee))
    out.list("FR_RETURN_IF_ERROR(" + context.functions[callee] + "(", arguments, "));",
             op.getLoc());
  else
    out.list(context.functions[callee] + "(", arguments, ");", op.getLoc());
  if (isTimed)
    out.line(formatv("fr_record_layer(context, {0}, started);", layer->second));
  return success();
}

LogicalResult CStatementPrinter::print(memref::AllocaOp op) {
  if (!op.getType().hasStaticShape())
    return op.emitOpError("needs a static size");
  int64_t count = std::max<int64_t>(1, op.getType().getNumElements());
  out.line(formatv("{0}{1} {2}[{3}];",
                   count > 1 && context.target.vector.lanes > 1 ? "FR_ALIGNED " : "",
                   cType(op.getType().getElementType()), bind(op, nameHint(op, "slots")), count),
           op.getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(memref::GetGlobalOp op) {
  texts[op] = formatv("(FR_WEIGHTS({0}, {1}))", cType(op.getType().getElementType()),
                      context.globalOffsets.lookup(op.getName()));
  return success();
}

LogicalResult CStatementPrinter::print(memref::ViewOp op) {
  if (op.getSource().getDefiningOp<loop::FastMemoryOp>()) {
    Type element = op.getType().getElementType();
    texts[op] =
        formatv("(FR_FAST_BUFFER({0}, {1} + {2}, {3}))", cType(element), operand(op.getSource()),
                operand(op.getByteShift()), op.getType().getNumElements() * elementBytes(element));
    return success();
  }
  texts[op] = formatv("(FR_BUFFER({0}, {1} + {2}))", cType(op.getType().getElementType()),
                      operand(op.getSource()), operand(op.getByteShift()));
  return success();
}

LogicalResult CStatementPrinter::print(memref::LoadOp op) {
  if (op.getIndices().size() != 1)
    return op.emitOpError("needs a one-dimensional buffer");
  define(op, formatv("{0}[{1}]", operand(op.getMemRef()), argument(op.getIndices().front())));
  return success();
}

LogicalResult CStatementPrinter::print(memref::StoreOp op) {
  if (op.getIndices().size() != 1)
    return op.emitOpError("needs a one-dimensional buffer");
  out.line(formatv("{0}[{1}] = {2};", operand(op.getMemRef()), argument(op.getIndices().front()),
                   argument(op.getValue())),
           op.getLoc());
  return success();
}

LogicalResult CStatementPrinter::printRun(Operation *op, StringRef function, Value to, Value from) {
  auto run = to.getDefiningOp<loop::ViewOp>();
  if (!run || run.getType().getRank() != 1 || !run.getType().isLastDimUnitStride())
    return op->emitOpError("needs a contiguous run");
  OpFoldResult count = run.getMixedSizes().front();
  std::string bytes =
      formatv("{0} * sizeof({1})",
              isa<Value>(count) ? "(size_t)" + operand(cast<Value>(count)) : argument(count),
              cType(run.getType().getElementType()));
  std::string source = isa<FloatType>(from.getType()) ? "0" : argument(from);
  out.list(function.str() + "(", {argument(to), source, bytes}, ");", op->getLoc());
  return success();
}

LogicalResult CStatementPrinter::printTransposition(memref::CopyOp op) {
  auto to = op.getTarget().getDefiningOp<loop::ViewOp>();
  auto from = op.getSource().getDefiningOp<loop::ViewOp>();
  if (!to || !from || !isOneInteger(to.getMixedStrides()[1]) ||
      !isOneInteger(from.getMixedStrides()[0]))
    return op.emitOpError("needs a contiguous run, or a matrix and its transposition");
  out.list("fr_transpose(",
           {argument(op.getTarget()), argument(to.getMixedStrides()[0]), argument(op.getSource()),
            argument(from.getMixedStrides()[1]), argument(to.getMixedSizes()[0]),
            argument(to.getMixedSizes()[1]),
            formatv("sizeof({0})", cType(to.getType().getElementType()))},
           ");", op.getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(vector::GatherOp op) {
  auto mask = op.getMask().getDefiningOp<vector::CreateMaskOp>();
  if (!mask || op.getOffsets().size() != 1)
    return op.emitOpError("needs a one-dimensional buffer, and a mask of the first lanes");
  // Narrow integers arrive in lanes of 32 bits, so the gather and its extension are one call.
  Value lanes = op;
  if (op.getVectorType().getElementTypeBitWidth() < 32) {
    if (!op->hasOneUse() || !isa<arith::ExtUIOp>(*op->user_begin()))
      return op.emitOpError("of narrow integers needs one user, which extends them with zeros");
    lanes = op->user_begin()->getResult(0);
  }
  define(lanes,
         formatv("fr_fetch_{0}(&{1}[{2}], {3}, {4})",
                 accessSuffix(op.getBase(), cast<VectorType>(lanes.getType()), /*isUnsigned=*/true),
                 operand(op.getBase()), argument(op.getOffsets().front()),
                 argument(Value(op.getIndices())), argument(mask.getOperand(0))));
  return success();
}

LogicalResult CStatementPrinter::print(loop::LoadOp op) {
  std::string suffix = accessSuffix(op.getBuffer(), op.getType(), op.getIsUnsigned());
  std::string address =
      formatv("&{0}[{1}]", operand(op.getBuffer()), argument(Value(op.getOffset())));
  std::string count = argument(Value(op.getCount()));
  if (std::optional<uint64_t> engine = op.getEngine())
    define(op, formatv("FR_READ_STREAM({0}, {1}, {2}, {3})", *engine, suffix, address, count));
  else if (op.getStride() == 1)
    define(op, formatv("fr_load_{0}({1}, {2})", suffix, address, count));
  else
    define(op, formatv("fr_gather_{0}({1}, {2}, {3})", suffix, address, op.getStride(), count));
  return success();
}

LogicalResult CStatementPrinter::print(loop::StoreOp op) {
  SmallVector<std::string> arguments{
      formatv("&{0}[{1}]", operand(op.getBuffer()), argument(Value(op.getOffset())))};
  if (op.getStride() != 1)
    arguments.push_back(std::to_string(op.getStride()));
  arguments.append({argument(Value(op.getCount())), argument(Value(op.getValue()))});
  out.list(formatv("fr_{0}_{1}(", op.getStride() == 1 ? "store" : "scatter",
                   accessSuffix(op.getBuffer(), op.getValue().getType(), false)),
           arguments, ");", op.getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(loop::LaunchOp op) {
  std::string task = context.functions[context.symbols.lookup(op.getTask())];
  if (context.canFail(context.symbols.lookup<func::FuncOp>(op.getTask())))
    return op.emitError("a worker cannot report a failure, so a parallel loop can hold no "
                        "assertion and no packed call");
  std::string name = names.declare("job");
  out.list(formatv("const struct {0}_arguments {1} = {{", task, name),
           llvm::map_to_vector(op.getArguments(), [&](Value value) { return argument(value); }),
           "};", op.getLoc());
  out.list("fr_parallel(", {"context", task, "&" + name, argument(Value(op.getCount()))}, ");",
           op.getLoc());
  return success();
}

LogicalResult CStatementPrinter::print(nn::LookupOp op) {
  std::string table = context.tables.lookup(op.getTableAttr());
  define(op,
         isa<VectorType>(op.getType())
             ? formatv("fr_lookup{0}({1}, {2})",
                       getElementTypeOrSelf(op.getType()).isInteger(8) ? "_i8" : "", table,
                       argument(op.getIndex()))
                   .str()
             : formatv("({0}){1}[(uint8_t){2}]", cType(op.getType()), table, operand(op.getIndex()))
                   .str());
  return success();
}

} // namespace ferrule
