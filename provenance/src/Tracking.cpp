#include "provenance/Tracking.h"

#include "provenance/IRMutationManager.h"

#include "mlir/IR/BuiltinDialect.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace provenance {
namespace {

struct Options {
  cl::OptionCategory category{"Mutation tracking"};
  cl::opt<bool> afterAll{"mlir-print-ir-mutations-after-all", cl::cat(category),
                         cl::desc("Print what each pass did to the IR")};
  cl::list<std::string> after{"mlir-print-ir-mutations-after", cl::cat(category),
                              cl::CommaSeparated, cl::value_desc("passes"),
                              cl::desc("Print what these passes did to the IR")};
  cl::list<std::string> ops{
      "mlir-print-op-mutations", cl::cat(category), cl::CommaSeparated, cl::value_desc("ops"),
      cl::desc("Print what happens to operations of these names, and to what they become")};
  cl::opt<bool> diff{"mlir-mutations-diff", cl::cat(category),
                     cl::desc("Print the lines that each mutation removed and added")};
  cl::opt<bool> perRewrite{
      "mlir-mutations-per-rewrite", cl::cat(category),
      cl::desc("Name the pattern behind each mutation; each attempt costs a walk of the IR")};
  cl::opt<std::string> file{"mlir-mutations-file", cl::cat(category), cl::value_desc("file"),
                            cl::desc("Write every mutation to this file, as JSON Lines")};
  cl::opt<std::string> graph{"mlir-mutations-dot", cl::cat(category), cl::value_desc("file"),
                             cl::desc("Write the lineage of operations to this Graphviz file")};
  cl::opt<std::string> dumps{
      "mlir-mutations-dump-dir", cl::cat(category), cl::value_desc("folder"),
      cl::desc("Dump the IR around each change into this folder, and cite its lines")};

  [[nodiscard]] bool selects() const { return !after.empty() || !ops.empty(); }
  [[nodiscard]] bool prints() const { return afterAll || diff || selects(); }
  [[nodiscard]] bool tracks() const {
    return prints() || perRewrite || !file.empty() || !graph.empty() || !dumps.empty();
  }
};

/// An action handler cannot fail a pass, and a log that silently lacks records would mislead.
void exitOn(std::error_code error, StringRef path) {
  if (!error)
    return;
  llvm::errs() << "error: cannot write " << path << ": " << error.message() << "\n";
  llvm::sys::Process::Exit(1, /*NoCleanup=*/true);
}

std::unique_ptr<llvm::raw_fd_ostream> create(StringRef path) {
  if (path.empty())
    return nullptr;
  std::error_code error;
  auto stream = std::make_unique<llvm::raw_fd_ostream>(path, error);
  exitOn(error, path);
  return stream;
}

/// The files of one run of the tool, which `--split-input-file` shares between contexts.
class Outputs {
public:
  explicit Outputs(const Options &options)
      : options(options), log(create(options.file)), graph(create(options.graph)) {
    if (!options.dumps.empty())
      exitOn(llvm::sys::fs::create_directories(options.dumps), options.dumps);
    if (graph)
      *graph << "digraph mutations {\n  rankdir=LR;\n  node [shape=box];\n";
  }

  ~Outputs() {
    if (graph)
      *graph << "}\n";
  }

  void write(Step &step, ArrayRef<Mutation> mutations, const Dump &before, const Dump &after) {
    if (!options.dumps.empty()) {
      std::string stem = llvm::formatv("{0}/{1:d3}-{2}", options.dumps.getValue(), ++dumpCount,
                                       StringRef(step.pass).take_while(isPlain));
      *create(step.dumpBefore = stem + ".before.mlir") << before.text;
      *create(step.dumpAfter = stem + ".after.mlir") << after.text;
    }
    if (log) {
      printJsonLines(*log, step, mutations);
      log->flush();
      exitOn(log->error(), options.file);
    }
    if (graph)
      printGraphviz(*graph, step, mutations);
  }

private:
  static bool isPlain(char c) { return llvm::isAlnum(c) || c == '-' || c == '_'; }

  const Options &options;
  std::unique_ptr<llvm::raw_fd_ostream> log, graph;
  int dumpCount = 0;
};

class Tracker {
public:
  Tracker(const Options &options, Outputs &outputs) : options(options), outputs(outputs) {}

  void handle(function_ref<void()> run, const tracing::Action &action) {
    if (action.getTag() == PassExecutionAction::tag && !root)
      handlePass(run, static_cast<const PassExecutionAction &>(action));
    else if (action.getTag() == "apply-pattern" && root && options.perRewrite && !inPattern)
      handlePattern(run, action);
    else
      run();
  }

private:
  /// The pipelines that a pass runs itself, as the inliner does, count as its own work.
  void handlePass(function_ref<void()> run, const PassExecutionAction &action) {
    // The first action comes before the pass manager has started any thread.
    action.getOp()->getContext()->disableMultithreading();
    const Pass &executed = action.getPass();
    if (executed.getName().contains("OpToOpPassAdaptor"))
      return run();
    root = action.getOp();
    pass = executed.getArgument().empty() ? executed.getName() : executed.getArgument();
    begin();
    run();
    end("");
    root = nullptr;
  }

  void handlePattern(function_ref<void()> run, const tracing::Action &action) {
    std::string description;
    llvm::raw_string_ostream stream(description);
    action.print(stream);
    StringRef name = StringRef(description).split("pattern: ").second;
    // The driver folds and erases between patterns.
    end("");
    begin();
    inPattern = true;
    run();
    inPattern = false;
    end(name.empty() ? "(unnamed)" : name);
    begin();
  }

  [[nodiscard]] bool needsText() const { return options.diff || !options.dumps.empty(); }

  void begin() {
    if (needsText())
      before = Dump::of(root);
    manager.reset(root, pass);
  }

  void end(StringRef pattern) {
    std::vector<Mutation> mutations = manager.getMutations(root);
    if (mutations.empty())
      return;
    Dump after;
    if (needsText()) {
      after = Dump::of(root);
      citeLines(mutations, before, after);
    }
    Step step{pass.str(), pattern.str()};
    outputs.write(step, mutations, before, after);
    if (options.prints())
      print(step, mutations, after);
  }

  bool isFollowed(const Mutation &mutation) {
    auto follows = [&](const OpRef &ref) {
      return followed.contains(ref.id) || llvm::is_contained(options.ops, ref.name.getStringRef());
    };
    if (llvm::none_of(mutation.from, follows))
      return llvm::any_of(mutation.to, follows);
    if (mutation.unit == Mutation::Unit::Operation)
      for (const OpRef &ref : mutation.to)
        followed.insert(ref.id);
    return true;
  }

  void print(const Step &step, ArrayRef<Mutation> mutations, const Dump &after) {
    bool printsAll =
        options.afterAll || !options.selects() || llvm::is_contained(options.after, step.pass);
    std::string text;
    llvm::raw_string_ostream stream(text);
    for (const Mutation &mutation : mutations) {
      if (!isFollowed(mutation) && !printsAll)
        continue;
      mutation.print(stream);
      if (options.diff)
        mutation.printDiff(stream, before, after);
    }
    if (text.empty())
      return;
    llvm::errs() << "// -----// IR Mutations After " << step.pass
                 << (step.pattern.empty() ? "" : ": ") << step.pattern << " //----- //\n";
    if (!step.dumpBefore.empty())
      llvm::errs() << "// Lines are those of " << step.dumpBefore << " and " << step.dumpAfter
                   << "\n";
    llvm::errs() << text;
  }

  const Options &options;
  Outputs &outputs;
  IRMutationManager manager;
  Operation *root = nullptr;
  StringRef pass;
  bool inPattern = false;
  Dump before;
  DenseSet<OpId> followed;
};

const Options &registeredOptions() {
  static Options options;
  return options;
}

} // namespace

void registerMutationTracking(DialectRegistry &registry) {
  registeredOptions();
  // Every context loads the builtin dialect, so this reaches each one without a pass of its own.
  registry.addExtension(+[](MLIRContext *context, BuiltinDialect *) {
    const Options &options = registeredOptions();
    if (!options.tracks() || context->hasActionHandler())
      return;
    static Outputs outputs(options);
    context->registerActionHandler([tracker = std::make_shared<Tracker>(options, outputs)](
                                       function_ref<void()> run, const tracing::Action &action) {
      tracker->handle(run, action);
    });
  });
}

} // namespace provenance
