#include "emit/CPrinter.h"

#include "analysis/ControlFlow.h"
#include "analysis/Sources.h"
#include "emit/CExpressions.h"
#include "emit/CNames.h"
#include "emit/CStatementPrinter.h"
#include "ir/Loop.h"
#include "ir/StorageMarks.h"
#include "target/Target.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ferrule {
namespace {

constexpr size_t kTableEntriesPerLine = 16;
/// A shared function's comment names this many of its callers' sources.
constexpr size_t kMostSourcesInComment = 12;

class ModulePrinter {
public:
  ModulePrinter(ModuleOp module, StringRef prefix, const llvm::StringMap<int64_t> &globalOffsets,
                Program &program)
      : module(module), entry(findEntry(module)), prefix(prefix), program(program),
        target(Target::of(module)), symbols(module),
        context{.program = program,
                .writer = CWriter(program, module.getContext()),
                .globalOffsets = globalOffsets,
                .symbols = symbols,
                .target = target,
                .kernels = KernelTable(target.vector),
                .isReference = mark::kReference.isOn(module)},
        out(context.writer) {}

  LogicalResult run() {
    nameFunctions();
    printTables();
    entry.walk([&](loop::AssertOp check) {
      program.reports |=
          !target.packedApi && llvm::is_contained({kShapeError, kRoomError}, check.getKind());
    });
    if (failed(printWithCallees(entry)))
      return failure();
    program.canFail = returnsStatus(entry);
    out.line("FR_END_KERNELS");
    for (auto function : module.getOps<func::FuncOp>())
      if (mark::kPacked.isOn(function) && failed(printPackedEntry(function)))
        return failure();
    return success();
  }

private:
  void nameFunctions() {
    context.functions[entry] = (prefix + "_forward").str();
    size_t layer = 0;
    for (auto call : stepsOf<func::CallOp>(entry)) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (!mark::kLayer.isOn(callee))
        continue;
      std::string name = declare(formatv("layer{0}_{1}", layer, program.layers[layer].name));
      program.layers[layer].function = context.functions[callee] = name;
      context.layerNumbers[callee] = layer++;
      callee.walk([&](loop::LaunchOp launch) {
        Operation *task = symbols.lookup(launch.getTask());
        tasks.insert(task);
        if (!context.functions.contains(task))
          context.functions[task] = declare(formatv("task{0}", name.substr(strlen("layer"))));
      });
    }
    module.walk([&](loop::LaunchOp launch) { tasks.insert(symbols.lookup(launch.getTask())); });
    for (auto function : module.getOps<func::FuncOp>())
      if (!context.functions.contains(function))
        context.functions[function] = declare("tile_" + function.getSymName().str());
  }

  /// A name at file scope, clear of the public ones, which all start with the prefix.
  std::string declare(const std::string &hint) {
    bool clashes = StringRef(hint).starts_with((prefix + "_").str());
    return names.declare(clashes ? (prefix.front() == 'x' ? "y_" : "x_") + hint : hint);
  }

  void printTables() {
    module.walk([&](nn::LookupOp lookup) {
      auto [entry, isNew] = context.tables.try_emplace(lookup.getTableAttr());
      if (!isNew)
        return;
      entry->second = declare(formatv("table_{0}", context.tables.size()));
      out.open(formatv("FR_ALIGNED static const uint8_t {0}[256] = {{", entry->second),
               lookup.getLoc());
      for (ArrayRef<int8_t> rest = lookup.getTable(); !rest.empty();
           rest = rest.drop_front(kTableEntriesPerLine)) {
        auto row = llvm::map_range(rest.take_front(kTableEntriesPerLine),
                                   [](int8_t v) { return formatv("{0,3},", v & 0xff).str(); });
        out.line(llvm::join(llvm::to_vector(row), " "), lookup.getLoc());
      }
      out.close("};");
      out.line("");
    });
  }

  /// C wants a function defined before its first call.
  LogicalResult printWithCallees(func::FuncOp function) {
    if (function.isExternal() || function.getNumResults() != 0 || !function.getBody().hasOneBlock())
      return function.emitError("only a function of one block and no results can be printed as C");
    if (!printed.insert(function).second)
      return success();
    WalkResult callees = function.walk([&](Operation *op) -> WalkResult {
      if (auto call = dyn_cast<func::CallOp>(op))
        return printWithCallees(symbols.lookup<func::FuncOp>(call.getCallee()));
      if (auto launch = dyn_cast<loop::LaunchOp>(op))
        return printWithCallees(symbols.lookup<func::FuncOp>(launch.getTask()));
      return success();
    });
    if (callees.wasInterrupted())
      return failure();

    CStatementPrinter body(context);
    if (function == entry)
      openEntry(body);
    else if (tasks.contains(function))
      openTask(function, body);
    else
      openFunction(function, body);
    if (failed(body.print(function.front())))
      return failure();
    if (returnsStatus(function))
      out.line("return FERRULE_OK;");
    out.close("}");
    out.line("");
    return success();
  }

  bool returnsStatus(func::FuncOp function) {
    return context.canFail(function) ||
           (target.platform.checksLayers &&
            (function == entry || context.layerNumbers.contains(function)));
  }

  /// module.c exports it, with a context of its own.
  LogicalResult printPackedEntry(func::FuncOp function) {
    if (!context.target.packedApi || program.hasPackedEntry)
      return function.emitError("a module has one packed function, and only with -packed-api=1");
    program.hasPackedEntry = true;
    CStatementPrinter body(context);
    SmallVector<std::string> parameters{"const ferrule_context *context"}, unused;
    for (BlockArgument argument : function.getArguments()) {
      if (isa<MemRefType>(argument.getType()))
        continue;
      std::string name = body.bind(argument, parameterName(argument));
      parameters.push_back(declaration(argument, name));
      if (argument.use_empty())
        unused.push_back(name);
    }
    out.line("");
    out.line(formatv("fr_packed_main {0}_packed_main;", prefix));
    out.openCall(formatv("int {0}_packed_main", prefix), parameters);
    for (const std::string &name : unused)
      out.line("(void)" + name + ";");
    LogicalResult printed = body.print(function.front());
    out.line("return FERRULE_OK;");
    out.close("}");
    return printed;
  }

  std::string headOf(func::FuncOp function) {
    // A serial core's tiles are so small that a call is a large part of each.
    bool mayInline = context.target.vector.serial && !mark::kLayer.isOn(function) &&
                     !function.getOps<loop::TileOp>().empty();
    return formatv("static {0} {1} {2}", mayInline ? "FR_SMALL_TILE" : "FR_NOINLINE",
                   returnsStatus(function) ? "int" : "void", context.functions[function]);
  }

  std::string parameterName(BlockArgument argument) {
    auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
    if (StringAttr hint = mark::kName.of(function, argument.getArgNumber()))
      return hint.str();
    if (!isa<MemRefType>(argument.getType()))
      return argument.getType().isIndex() ? "size" : "value";
    // A layer that fills the border of its input writes it too.
    if (!context.isWritten(argument))
      return "input";
    return context.isRead(argument) ? "buffer" : "output";
  }

  /// Buffers that are live together overlap only in a layer that works in place.
  std::string declaration(BlockArgument argument, StringRef name, bool isRestricted = true) {
    if (!isa<MemRefType>(argument.getType()))
      return formatv("{0} {1}", cType(argument.getType()), name);
    return formatv("{0}{1} *{2}{3}", context.isWritten(argument) ? "" : "const ",
                   cType(getElementTypeOrSelf(argument)), isRestricted ? "FR_RESTRICT " : "", name);
  }

  void printComment(func::FuncOp function) {
    SmallVector<Source> sources = sourcesOf(function.getLoc());
    std::string text = describeSources(function.getLoc());
    if (DictionaryAttr layer = mark::kLayer.of(function)) {
      loop::LayerInfo info = loop::LayerInfo::from(layer);
      text = formatv("{0} {1}: {2}", info.dtype, info.kernel, text);
    } else if (sources.size() > kMostSourcesInComment) {
      auto listed = llvm::map_to_vector(ArrayRef(sources).take_front(kMostSourcesInComment),
                                        [](const Source &source) { return source.describe(); });
      text =
          formatv("For {0} and {1} more", llvm::join(listed, ", "), sources.size() - listed.size());
    } else {
      text = "For " + text;
    }
    for (const std::string &line : commentLines(text))
      out.line(line);
  }

  void openFunction(func::FuncOp function, CStatementPrinter &body) {
    SmallVector<std::string> parameters;
    if (context.needsContext(function))
      parameters.emplace_back("const ferrule_context *context");
    for (BlockArgument argument : function.getArguments())
      parameters.push_back(declaration(argument, body.bind(argument, parameterName(argument)),
                                       !mark::kInPlace.isOn(function)));
    printComment(function);
    out.openCall(headOf(function),
                 parameters.empty() ? SmallVector<std::string>{"void"} : parameters);
  }

  /// A task gets its operands in a struct, and its range as parameters.
  void openTask(func::FuncOp function, CStatementPrinter &body) {
    std::string name = context.functions[function];
    auto operands = function.getArguments().drop_back(2);
    auto fields = llvm::map_to_vector(operands, [&](BlockArgument argument) {
      return body.bind(argument, parameterName(argument));
    });
    out.open(formatv("struct {0}_arguments {{", name));
    for (auto [argument, field] : llvm::zip(operands, fields))
      out.line(declaration(argument, field, /*isRestricted=*/false) + ";");
    out.close("};");
    out.line("");
    printComment(function);
    std::string begin = body.bind(function.getArguments().end()[-2], "begin");
    std::string end = body.bind(function.getArguments().back(), "end");
    out.openCall("static FR_NOINLINE void " + name,
                 {"const void *opaque", "ptrdiff_t " + begin, "ptrdiff_t " + end});
    out.line(formatv("const struct {0}_arguments *arguments =", name));
    out.line(formatv("    (const struct {0}_arguments *)opaque;", name));
    for (auto [argument, field] : llvm::zip(operands, fields))
      out.line(formatv("{0} = arguments->{1};", declaration(argument, field), field));
    if (llvm::any_of(function.getArguments().take_back(2), [](Value v) { return v.use_empty(); }))
      out.line(formatv("(void){0}, (void){1};", begin, end));
  }

  void openEntry(CStatementPrinter &body) {
    const Signature &signature = program.signature;
    SmallVector<std::string> parameters{"const ferrule_context *context"};
    if (program.reports)
      parameters.emplace_back("ferrule_report *report");
    SmallVector<std::string> unused{"context"};
    for (BlockArgument argument : entry.getArguments().drop_back()) {
      size_t number = argument.getArgNumber();
      const TensorInfo *tensor = signature.tensorOfArgument(number);
      bool isOutput = number >= signature.dims.size() + signature.inputs.size();
      bool isState = tensor && !tensor->state.empty();
      const char *role = isState ? "state_" : (isOutput ? "output_" : "input_");
      const char *qualifier = isOutput || isState ? "" : "const ";
      std::string name =
          body.bind(argument, tensor ? role + tensor->name : "dim_" + signature.dims[number].name);
      // The IR's integers are signless, so the caller's pointers are taken as they are and cast.
      if (tensor)
        parameters.push_back(formatv("{0}void *{1}", qualifier, name));
      else
        parameters.push_back("ptrdiff_t " + name);
      if (tensor)
        body.rebind(argument, formatv("(({0}{1} *){2})", qualifier,
                                      cType(getElementTypeOrSelf(argument)), name));
      if (argument.use_empty())
        unused.push_back(name);
    }
    out.openCall(headOf(entry), parameters);
    if (BlockArgument arena = entry.getArguments().back(); !arena.use_empty())
      out.line(formatv("char *const {0} = (char *)context->arena;", body.bind(arena, "arena")));
    if (context.target.profileLayers && !program.layers.empty())
      out.line("uint64_t started;");
    for (const std::string &name : unused)
      out.line("(void)" + name + ";");
  }

  ModuleOp module;
  func::FuncOp entry;
  StringRef prefix;
  Program &program;
  Target target;
  SymbolTable symbols;
  CModuleContext context;
  CWriter &out;
  NameScope names;
  DenseSet<Operation *> tasks, printed;
};

} // namespace

LogicalResult printFunctions(ModuleOp module, StringRef prefix,
                             const llvm::StringMap<int64_t> &globalOffsets, Program &program) {
  return ModulePrinter(module, prefix, globalOffsets, program).run();
}

} // namespace ferrule
