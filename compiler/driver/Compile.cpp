#include "driver/Compile.h"

#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "driver/CrashGuard.h"
#include "driver/EntryPoints.h"
#include "driver/Options.h"
#include "driver/Reproducer.h"
#include "driver/WeightGrowth.h"
#include "emit/AddressSpace.h"
#include "import/onnx/Import.h"
#include "import/tflite/Import.h"
#include "ir/Registry.h"
#include "target/c7x/DloadModule.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <sys/utsname.h>

using namespace mlir;

namespace ferrule {
namespace {

using Outcome = CompileResult::Outcome;

/// Stands for the model in locations. Its path would make the output depend on where it is kept.
constexpr StringLiteral kModelName = "model";

/// A fused operation can stand for dozens of nodes; the first few are enough to find it.
constexpr size_t kShownSources = 3;

/// One entry point, on its way from a model to C.
struct Unit {
  CompileRequest request;
  OwningOpRef<ModuleOp> module;
  std::optional<int64_t> storedBytes;
  /// What the importer noted, for the history.
  decltype(DecisionListener::decisions) decisions;
  Program program;
  Interface interface;
  std::string history;
};

class Compilation {
public:
  explicit Compilation(CompileRequest request)
      : request(std::move(request)), context(MLIRContext::Threading::DISABLED) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadAllAvailableDialects();
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) { record(diagnostic); });
  }

  CompileResult run() {
    result.outcome = runSteps();
    return std::move(result);
  }

  /// The step that was started last: `import`, `emit` or one of the pipeline's.
  [[nodiscard]] StringRef lastStep() const { return step; }

  /// The request for the entry point that was worked on last.
  [[nodiscard]] const CompileRequest &lastRequest() const { return request; }

  /// Compiles again, as far as it gets, for `writer` to watch.
  void replay(ReproducerWriter &writer) {
    PipelineOptions options = request.pipeline;
    options.onStep = nullptr;
    options.onStepDone = nullptr;
    options.observer = &writer;
    OwningOpRef<ModuleOp> module = load();
    if (module && runPipeline(*module, llvm::cantFail(Target::parse(request.target)), options) ==
                      PipelineResult::Success)
      writer.write(*module, "");
  }

private:
  Outcome runSteps() {
    llvm::Expected<Target> target = Target::parse(request.target);
    if (!target)
      return fail(Outcome::UserError, target.takeError());
    if (llvm::Error error = request.folder.validate())
      return fail(Outcome::UserError, std::move(error));

    if (!request.entries.empty() && target->platform.moduleFormat == ModuleFormat::Dload)
      return fail(Outcome::UserError,
                  llvm::createStringError("the C7x firmware calls one function of a module, so "
                                          "compile each entry point to a folder of its own"));
    if (request.pipeline.inputsInArena && (!target->platform.hasHost || target->packedApi))
      return fail(Outcome::UserError,
                  llvm::createStringError("--inputs-in-arena does not apply to a DSP's module or "
                                          "to the packed interface"));
    llvm::Expected<std::vector<CompileRequest>> requests = splitByEntry(request);
    if (!requests)
      return fail(Outcome::UserError, requests.takeError());

    std::vector<Unit> units(requests->size());
    std::multimap<double, Unit *, std::greater<>> busiestFirst;
    for (auto [unit, own] : llvm::zip(units, *requests)) {
      request = unit.request = own;
      if (failed(import(unit)))
        return Outcome::UserError;
      busiestFirst.emplace(workOf(*unit.module), &unit);
    }
    const Program *last = nullptr;
    for (Unit *unit : llvm::make_second_range(busiestFirst)) {
      request = unit->request;
      Outcome outcome = lower(*unit, *target, last);
      // Only now is it known what the later passes add to the arena.
      if (outcome == Outcome::Success && target->hasOperatingSystem() &&
          request.pipeline.optimize != kOptimizeRam &&
          unit->program.arenaBytes > request.pipeline.maxArena.value_or(INT64_MAX)) {
        request.pipeline.savesMemory = true;
        outcome = failed(import(*unit)) ? Outcome::UserError : lower(*unit, *target, last);
      }
      if (outcome != Outcome::Success)
        return outcome;
      last = &unit->program;
    }
    for (Unit &unit : units) {
      unit.program.weights = last->weights;
      unit.program.weightsBytes = last->weightsBytes;
    }
    return write(units, *target);
  }

  LogicalResult import(Unit &unit) {
    announce("import");
    DecisionListener listener;
    unit.module = load();
    unit.storedBytes = request.isMlir() ? std::nullopt : std::optional(storedBytes);
    unit.decisions = std::move(listener.decisions);
    return success(unit.module && succeeded(checkInterface(*unit.module)));
  }

  /// Takes an imported entry point to C. Its weights follow those of `previous`.
  Outcome lower(Unit &unit, const Target &target, const Program *previous) {
    Inspector inspector(request.inspection);
    PipelineOptions pipeline = request.pipeline;
    pipeline.onStep = [this](StringRef name) { announce(name); };
    pipeline.observer = &inspector;
    pipeline.panelWidths = request.entries.empty() ? nullptr : &panelWidths;
    ModuleOp module = *unit.module;
    for (const DecisionListener::Decision &decision : std::exchange(unit.decisions, {}))
      noteDecision(decision.loc, decision.text);
    inspector.afterImport(module);
    WeightGrowth growth(module, unit.storedBytes);
    pipeline.onStepDone = [&](StringRef name, ModuleOp after) {
      growth.afterStep(name, after);
      if (request.pipeline.onStepDone)
        request.pipeline.onStepDone(name, after);
    };

    // Hand-written IR can hold operations that no pass was ever meant to lower, and a pass may rely
    // on one that was disabled.
    Outcome unexpected =
        request.isMlir() || pipeline.isAltered() ? Outcome::UserError : Outcome::CompilerBug;
    if (PipelineResult lowered = runPipeline(module, target, pipeline);
        lowered != PipelineResult::Success)
      return lowered == PipelineResult::UserError ? Outcome::UserError : unexpected;

    announce("emit");
    FailureOr<Program> program = emitProgram(module, prefix(), request.folder.prefix, previous);
    if (failed(program))
      return unexpected;
    program->grownWeights = growth.causes();
    if (pipeline.optimize == kOptimizeFlash && target.vector.serial)
      program->defines.emplace_back("FR_SMALL_CODE 1");
    FailureOr<Interface> interface = interfaceOf(program->signature);
    if (failed(interface))
      return Outcome::UserError;
    if (target.platform.moduleFormat == ModuleFormat::Dload &&
        failed(packageForDload(*program, *interface, UnknownLoc::get(&context))))
      return Outcome::UserError;
    if (failed(checkAddressSpace(*program, *interface, target, UnknownLoc::get(&context))))
      return Outcome::UserError;
    if (llvm::Error error = inspector.finish(*program).moveInto(unit.history))
      return fail(Outcome::UserError, std::move(error));
    unit.program = std::move(*program);
    unit.interface = std::move(*interface);
    return Outcome::Success;
  }

  Outcome write(ArrayRef<Unit> units, const Target &target) {
    std::vector<CompiledModel> entries;
    for (const Unit &unit : units) {
      request = unit.request;
      entries.push_back({unit.program, unit.interface, target, unit.request.folder, unit.history,
                         architectureOf(target), request.dspMode, entryName()});
    }
    if (llvm::Error error =
            writeOutputFolder(entries, request.destination).moveInto(result.manifest))
      return fail(Outcome::WriteError, std::move(error));
    return Outcome::Success;
  }

  /// Portable C, and the emulation of a DSP, are built for this machine.
  [[nodiscard]] std::string architectureOf(const Target &target) const {
    if (request.dspMode == kBoardMode)
      return target.cpu;
    utsname host{};
    uname(&host);
    return target.toolchain.architecture.empty() ? host.machine : target.toolchain.architecture;
  }

  /// The file is let go on return: the module owns a copy of the weights.
  OwningOpRef<ModuleOp> load() {
    ImportOptions options{request.shapes, /*folder=*/"", kModelName.str()};
    options.externalBytes = &storedBytes;
    storedBytes = std::ssize(request.bytes);
    options.outputs = request.pipeline.outputs;
    options.state = request.pipeline.state;
    options.constants = request.pipeline.constants;
    Target target = llvm::cantFail(Target::parse(request.target));
    options.allowsUnbounded = target.hasOperatingSystem();
    if (request.isMlir() && (!options.outputs.empty() || !options.state.empty()))
      return reject("--outputs and --state do not apply to an MLIR module");
    if (request.isMlir() && !options.constants.empty())
      return reject("--const does not apply to an MLIR module");
    if (request.isMlir() && !request.shapes.empty())
      return reject("--shape does not apply to an MLIR module, whose types give the shapes");
    if (request.isText)
      return parse(request.bytes, request.label);
    if (request.path.empty())
      return importOnnx(context, request.bytes, options);

    auto file = llvm::MemoryBuffer::getFile(request.path);
    if (!file)
      return reject(file.getError().message());
    storedBytes = std::ssize((*file)->getBuffer());
    if (request.isMlir())
      return parse((*file)->getBuffer(), mlirFileName());
    if (isTflite((*file)->getBuffer()) || StringRef(request.path).ends_with_insensitive(".tflite"))
      return loadTflite((*file)->getBuffer(), target);
    StringRef folder = llvm::sys::path::parent_path(request.path);
    options.folder = folder.empty() ? "." : folder;
    options.file = request.path;
    return importOnnx(context, (*file)->getBuffer(), options);
  }

  OwningOpRef<ModuleOp> loadTflite(StringRef bytes, const Target &target) {
    if (!request.pipeline.constants.empty())
      return reject("--const does not apply to a .tflite model");
    return importTflite(context, bytes,
                        {kModelName.str(), request.pipeline.outputs, target.keepsTfliteRounding(),
                         request.pipeline.integerIo, request.shapes, request.pipeline.state,
                         target.hasOperatingSystem() && request.pipeline.optimize != kOptimizeRam &&
                             !request.pipeline.savesMemory});
  }

  [[nodiscard]] StringRef mlirFileName() const { return llvm::sys::path::filename(request.path); }

  /// The body of an operation such as `linalg.add` is implied, so the parser gives it no location.
  OwningOpRef<ModuleOp> parse(StringRef text, StringRef name) {
    OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context, name);
    if (module)
      module->walk([](Operation *op) {
        if (isa<UnknownLoc>(op->getLoc()) && isa_and_present<linalg::LinalgOp>(op->getParentOp()))
          op->setLoc(op->getParentOp()->getLoc());
      });
    return module;
  }

  /// Reports what the C ABI cannot carry before any time goes into lowering.
  LogicalResult checkInterface(ModuleOp module) {
    func::FuncOp entry = findEntry(module);
    if (!entry || entry.isExternal())
      return emitError(UnknownLoc::get(&context)) << "the module defines no function @main";
    FailureOr<Signature> signature = Signature::read(entry);
    if (failed(signature) ||
        (!request.entries.empty() &&
         failed(shareStates(*signature, sharedStates, UnknownLoc::get(&context)))))
      return failure();
    return interfaceOf(*signature);
  }

  FailureOr<Interface> interfaceOf(const Signature &signature) {
    return Interface::of(signature, prefix(), UnknownLoc::get(&context), sharedStates);
  }

  [[nodiscard]] std::string entryName() const {
    return request.entries.empty() ? "" : request.entries.front().name;
  }

  [[nodiscard]] std::string prefix() const {
    return entryPrefix(request.folder.prefix, entryName());
  }

  void announce(StringRef name) {
    step = name;
    if (request.pipeline.onStep)
      request.pipeline.onStep(step);
  }

  std::nullptr_t reject(const Twine &message) {
    emitError(UnknownLoc::get(&context), message);
    return nullptr;
  }

  Outcome fail(Outcome outcome, llvm::Error error) {
    result.errors.push_back(llvm::toString(std::move(error)));
    return outcome;
  }

  [[nodiscard]] std::string placeOf(Location loc) const {
    if (auto position = dyn_cast<FileLineColLoc>(loc);
        position && request.isMlir() && position.getFilename() == mlirFileName())
      return request.label + ":" + std::to_string(position.getLine()) + ":" +
             std::to_string(position.getColumn());
    SmallVector<Source> sources = sourcesOf(loc);
    llvm::erase_if(sources, [](const Source &source) {
      return source.op.empty() && (source.name == kModelName || source.file == kModelName);
    });
    std::string place = request.label;
    for (auto [i, source] : llvm::enumerate(ArrayRef(sources).take_front(kShownSources)))
      place += (i == 0 ? ": " : ", ") + source.describe();
    if (sources.size() > kShownSources)
      place += " and " + std::to_string(sources.size() - kShownSources) + " more";
    return place;
  }

  void record(Diagnostic &diagnostic) {
    std::string message = placeOf(diagnostic.getLocation()) + ": " + diagnostic.str();
    for (Diagnostic &note : diagnostic.getNotes())
      message += "\n  note: " + note.str();
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      result.errors.push_back(std::move(message));
    else if (diagnostic.getSeverity() == DiagnosticSeverity::Warning)
      result.warnings.push_back(std::move(message));
  }

  /// For the entry point that is being worked on.
  CompileRequest request;
  CompileResult result;
  std::string step;
  /// The size of the files that were loaded last.
  int64_t storedBytes = 0;
  MLIRContext context;
  SmallVector<TensorInfo> sharedStates;
  PanelWidths panelWidths;
};

/// A compilation that crashed is abandoned, since its IR may be in any state.
std::optional<std::string> crashIn(std::unique_ptr<Compilation> compilation, std::string &lastStep,
                                   CompileRequest &lastRequest,
                                   function_ref<void(Compilation &)> work) {
  std::optional<std::string> crash = crashOf([&] { work(*compilation); });
  lastStep = compilation->lastStep();
  lastRequest = compilation->lastRequest();
  if (crash)
    std::ignore = compilation.release();
  return crash;
}

} // namespace

std::vector<std::string> CompileRequest::paths() const {
  std::vector<std::string> files(entries.empty(), path);
  llvm::append_range(files, llvm::map_range(entries, std::mem_fn(&EntryPoint::path)));
  return files;
}

std::string CompileResult::message() const {
  std::string text = llvm::join(errors, "\n");
  if (outcome == Outcome::CompilerBug)
    text += "\nThis is a bug in Ferrule, not in the model. Please report it, with the model if you "
            "can.";
  return text;
}

std::string describeStep(StringRef step) {
  if (step == "import")
    return "Importing the model";
  return step == "emit" ? "Writing C" : "Optimising: " + step.str();
}

CompileResult compile(const CompileRequest &request) {
  CompileResult result;
  std::string step, ignored;
  CompileRequest last;
  if (std::optional<std::string> crash =
          crashIn(std::make_unique<Compilation>(request), step, last,
                  [&](Compilation &compilation) { result = compilation.run(); }))
    result = {Outcome::CompilerBug,
              {last.label + ": the compiler crashed in the step '" + step + "': " + *crash}};
  if (result.outcome != Outcome::CompilerBug || step == "import")
    return result;

  ReproducerWriter writer(step);
  crashIn(std::make_unique<Compilation>(last), ignored, last,
          [&](Compilation &compilation) { compilation.replay(writer); });
  if (!writer.path.empty())
    result.errors.push_back((step == "emit" ? "The IR that could not be printed is in "
                                            : "To reproduce it: ferrule-opt --run-reproducer ") +
                            writer.path);
  return result;
}

} // namespace ferrule
