#include "editing/EditableModule.h"

#include "analysis/Sources.h"
#include "driver/CrashGuard.h"
#include "driver/Pipeline.h"
#include "ir/Registry.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

#include <mutex>

using namespace mlir;

namespace ferrule {
namespace {

constexpr int64_t kMostPrintedElements = 16;
/// Bytecode must lie as aligned as the weights in it.
constexpr size_t kSourceAlignment = 64;

std::string describe(Diagnostic &diagnostic) {
  std::string text;
  if (auto position = dyn_cast<FileLineColLoc>(diagnostic.getLocation()))
    text = llvm::formatv("{0}:{1}:{2}: ", position.getFilename().getValue(), position.getLine(),
                         position.getColumn());
  else if (SmallVector<Source> sources = sourcesOf(diagnostic.getLocation()); !sources.empty())
    text = sources.front().describe() + ": ";
  text += diagnostic.str();
  for (Diagnostic &note : diagnostic.getNotes())
    text += "\n  note: " + note.str();
  return text;
}

} // namespace

EditableModule::EditableModule(const std::string &source, const std::string &name) {
  DialectRegistry registry;
  registerDialects(registry);
  ownContext = std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
  ownContext->loadAllAvailableDialects();
  ownContext->printOpOnDiagnostic(false);
  auto buffer = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(source.size(), name,
                                                                  llvm::Align(kSourceAlignment));
  if (!buffer)
    throw std::bad_alloc();
  llvm::copy(source, buffer->getBufferStart());
  llvm::SourceMgr files;
  files.AddNewSourceBuffer(std::move(buffer), SMLoc());
  attempt([&] {
    module = parseSourceFile<ModuleOp>(files, ownContext.get()).release();
    return module != nullptr;
  });
}

EditableModule::EditableModule(Operation *borrowed) : module(borrowed) {}

EditableModule::~EditableModule() { release(); }

void EditableModule::dropHandles() {
  for (Operation *op : llvm::filter_to_vector(
           ops, [&](Operation *op) { return op && op != module && !op->getBlock(); })) {
    op->dropAllReferences();
    op->dropAllDefinedValueUses();
    op->erase();
  }
  llvm::fill(ops, nullptr);
  handles.clear();
}

void EditableModule::release() {
  dropHandles();
  if (module && ownContext) {
    module->dropAllReferences();
    module->erase();
  }
  module = nullptr;
}

MLIRContext *EditableModule::context() {
  return ownContext ? ownContext.get() : get(root())->getContext();
}

void EditableModule::attempt(const std::function<bool()> &work) {
  std::vector<std::string> errors;
  ScopedDiagnosticHandler handler(context(), [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      errors.push_back(describe(diagnostic));
    return success();
  });
  bool isDone = false;
  if (std::optional<std::string> crash = crashOf([&] { isDone = work(); }))
    throw EditError("the compiler crashed on this IR: " + *crash, EditError::Kind::Crash);
  if (!isDone)
    throw EditError(errors.empty() ? "it failed, and gave no reason" : llvm::join(errors, "\n"));
}

void EditableModule::verify() {
  Operation *top = get(root());
  top->walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (Region *home = operand.getParentRegion(); !home || !top->isAncestor(home->getParentOp()))
        throw EditError("'" + op->getName().getStringRef().str() +
                        "' reads a value that is not in the module");
  });
  attempt([&] { return succeeded(mlir::verify(top)); });
}

std::unique_ptr<EditableModule> EditableModule::clone() {
  verify();
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  attempt([&] { return succeeded(writeBytecodeToFile(module, stream)); });
  return std::make_unique<EditableModule>(bytes, "copy");
}

void EditableModule::runPasses(const std::string &passes) {
  static std::once_flag isRegistered;
  std::call_once(isRegistered, registerPassesAndPipelines);
  verify();
  auto manager = std::make_unique<PassManager>(context(), ModuleOp::getOperationName(),
                                               OpPassManager::Nesting::Implicit);
  std::string problem;
  llvm::raw_string_ostream stream(problem);
  if (failed(parsePassPipeline(passes, *manager, stream)))
    throw EditError(problem.empty() ? "an option has a value that it cannot take: " + passes
                                    : StringRef(problem).split('\n').first.str());
  dropHandles();
  try {
    attempt([&] { return succeeded(manager->run(module)); });
  } catch (const EditError &error) {
    // What a pass crashed in cannot even be freed.
    if (error.kind == EditError::Kind::Crash) {
      module = nullptr;
      std::ignore = manager.release();
      std::ignore = ownContext.release();
    }
    throw;
  }
}

std::string EditableModule::print(OpHandle handle, bool locations, bool weights, bool regions) {
  Operation *op = get(handle);
  OpPrintingFlags flags;
  flags.enableDebugInfo(locations).skipRegions(!regions);
  if (!weights)
    flags.elideLargeElementsAttrs(kMostPrintedElements).elideLargeResourceString(0);
  if (op != module)
    flags.useLocalScope();
  std::string text;
  llvm::raw_string_ostream stream(text);
  attempt([&] {
    op->print(stream, flags);
    return true;
  });
  return text;
}

OpHandle EditableModule::root() {
  if (!module)
    throw EditError("this module was lent to a pass, which has ended; keep a clone() of it instead",
                    EditError::Kind::Stale);
  return handleOf(module);
}

Operation *EditableModule::get(OpHandle handle) {
  if (!isLive(handle))
    throw EditError("this operation has been erased, or the pass that was given it has ended",
                    EditError::Kind::Stale);
  return ops[handle];
}

Block *EditableModule::get(BlockHandle handle) {
  auto [owner, region, position] = handle;
  MutableArrayRef<Region> regions = get(owner)->getRegions();
  if (region < 0 || region >= std::ssize(regions) || position >= regions[region].getBlocks().size())
    throw EditError("the operation has no such block");
  return &*std::next(regions[region].begin(), position);
}

Value EditableModule::get(ValueHandle handle) {
  auto [owner, region, position, number] = handle;
  ValueRange values = region == kResult
                          ? ValueRange(get(owner)->getResults())
                          : ValueRange(get(BlockHandle(owner, region, position))->getArguments());
  if (number >= values.size())
    throw EditError("the operation has no such value");
  return values[number];
}

OpHandle EditableModule::handleOf(Operation *op) {
  auto [entry, isNew] = handles.try_emplace(op, ops.size());
  if (isNew)
    ops.push_back(op);
  return entry->second;
}

BlockHandle EditableModule::handleOf(Block *block) {
  Region *region = block->getParent();
  return {handleOf(region->getParentOp()), region->getRegionNumber(),
          std::distance(region->begin(), block->getIterator())};
}

ValueHandle EditableModule::handleOf(Value value) {
  if (auto result = dyn_cast<OpResult>(value))
    return {handleOf(result.getOwner()), kResult, 0, result.getResultNumber()};
  auto argument = cast<BlockArgument>(value);
  return std::tuple_cat(handleOf(argument.getOwner()), std::tuple(argument.getArgNumber()));
}

} // namespace ferrule
