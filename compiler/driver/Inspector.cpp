#include "driver/Inspector.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;
using provenance::Mutation;

namespace ferrule {
namespace {

constexpr size_t kLoggedSources = 4;

bool selects(ArrayRef<std::string> list, StringRef step) {
  return llvm::is_contained(list, "all") || namesStep(list, step);
}

/// A model's names can hold anything, and must not drive the terminal.
std::string describe(Location loc) {
  SmallVector<Source> sources = sourcesOf(loc);
  std::string text;
  for (const Source &source : ArrayRef(sources).take_front(kLoggedSources))
    text += (text.empty() ? "" : ", ") + source.describe();
  if (sources.size() > kLoggedSources)
    text += formatv(" and {0} more", sources.size() - kLoggedSources);
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

} // namespace

void Inspector::afterImport(ModuleOp module) {
  manager.reset(module, "import");
  record("import", module, manager.getMutations(module));
  history.addListing("imported graph", module);
  stateFile = "00-import.mlir";
  if (selects(options.dumpedSteps, "import"))
    dumpState(module);
}

void Inspector::beforeStep(StringRef name, const Pass &pass, ModuleOp module) {
  if (selects(options.dumpedSteps, name))
    dumpState(module);
  Clock::time_point start = Clock::now();
  if (name == "bufferize")
    history.addListing("optimised graph", module);
  if (name == "lower-elementwise")
    history.addListing("loops and tiles", module);
  if (name == "outline-scopes") {
    history.addLayerGraph(module);
    history.addFastBuffers(module);
  }
  manager.reset(module, name);
  passStart = Clock::now();
  times.push_back({name.str(), {}, passStart - start});
}

void Inspector::idleStep(StringRef name, ModuleOp module) {
  if (selects(options.dumpedSteps, name))
    dumpState(module);
  Clock::time_point start = Clock::now();
  record(name, module, {});
  times.push_back({name.str(), {}, Clock::now() - start});
  dumpStep(name, module, {});
}

void Inspector::afterStep(StringRef name, ModuleOp module) {
  Clock::time_point passEnd = Clock::now();
  std::vector<Mutation> mutations = manager.getMutations(module);
  record(name, module, mutations);
  times.back().pass = passEnd - passStart;
  times.back().tracking += Clock::now() - passEnd;
  dumpStep(name, module, mutations);
}

void Inspector::record(StringRef name, ModuleOp module, ArrayRef<Mutation> mutations) {
  SmallVector<Decline> all = recordedDeclines(module);
  ArrayRef<Decline> declines = ArrayRef(all).drop_front(std::min(declineCount, all.size()));
  declineCount = all.size();
  log(name, history.addStep(name, module, mutations, listener.decisions, declines), declines);
  listener.decisions.clear();
}

void Inspector::log(StringRef step, ArrayRef<const Mutation *> mutations,
                    ArrayRef<Decline> declines) const {
  auto logs = [&](StringRef kind) {
    return selects(options.logged, step) || llvm::is_contained(options.logged, kind);
  };
  auto line = [&](Location loc) -> raw_ostream & {
    return llvm::errs() << "ferrule: [" << step << "] " << describe(loc) << ": ";
  };
  if (logs("matches")) {
    for (Mutation shown : llvm::make_pointee_range(mutations)) {
      for (auto *refs : {&shown.from, &shown.to})
        if (llvm::any_of(*refs, [&](const auto &ref) { return history.isNamed(ref.id); }))
          llvm::erase_if(*refs, [&](const auto &ref) { return !history.isNamed(ref.id); });
      shown.print(line((shown.to.empty() ? shown.from : shown.to).front().loc));
    }
  }
  if (logs("decisions"))
    for (const DecisionListener::Decision &decision : listener.decisions)
      line(decision.loc) << decision.text << "\n";
  if (logs("declines"))
    for (const Decline &decline : declines)
      line(decline.loc) << "declined: " << decline.reason << "\n";
}

void Inspector::dumpState(ModuleOp module) {
  if (state)
    return;
  state = provenance::Dump::of(module, OpPrintingFlags().assumeVerified().enableDebugInfo());
  append(stateFile, state->text);
}

void Inspector::dumpStep(StringRef name, ModuleOp module, MutableArrayRef<Mutation> mutations) {
  std::string stem = formatv("{0:d2}-{1}", ++stepCount, name);
  bool isDumped = selects(options.dumpedSteps, name);
  if (mutations.empty()) {
    if (isDumped)
      append(stem + ".unchanged", "The IR is as in " + stateFile + ".\n");
    return;
  }
  std::optional<provenance::Dump> before = std::exchange(state, std::nullopt);
  provenance::Step step{name.str(), "", stateFile, stem + ".mlir"};
  stateFile = step.dumpAfter;
  if (!isDumped)
    return;
  dumpState(module);
  citeLines(mutations, *before, *state);
  std::string lines, diff;
  llvm::raw_string_ostream lineStream(lines), diffStream(diff);
  printJsonLines(lineStream, step, mutations);
  append("mutations.jsonl", lines);
  diffStream << "--- " << step.dumpBefore << "\n+++ " << step.dumpAfter << "\n";
  for (const Mutation &mutation : mutations) {
    mutation.print(diffStream << "@@ ");
    mutation.printDiff(diffStream, *before, *state);
  }
  append(stem + ".diff", diff);
}

/// Each file is closed at once, so that the dumps are there even if a later pass crashes.
void Inspector::append(StringRef file, StringRef text) {
  std::string path = options.dumpFolder + "/" + file.str();
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error, llvm::sys::fs::OF_Append);
  if (!error) {
    stream << text;
    stream.close();
    error = stream.error();
    stream.clear_error();
  }
  if (error && problem.empty())
    problem = path + ": " + error.message();
}

void Inspector::printTimes() const {
  Time total{"total", {}, {}};
  for (const Time &time : times) {
    total.pass += time.pass;
    total.tracking += time.tracking;
  }
  llvm::errs() << formatv("{0,-26} {1,9} {2,7} {3,12}\n", "step", "pass ms", "share",
                          "tracking ms");
  using Milliseconds = std::chrono::duration<double, std::milli>;
  for (const Time &time : llvm::concat<const Time>(times, ArrayRef(total)))
    llvm::errs() << formatv(
        "{0,-26} {1,9:f1} {2,7:P1} {3,12:f1}\n", time.step, Milliseconds(time.pass).count(),
        Milliseconds(time.pass) / Milliseconds(total.pass), Milliseconds(time.tracking).count());
}

llvm::Expected<std::string> Inspector::finish(const Program &program) {
  if (options.timesSteps)
    printTimes();
  if (!problem.empty())
    return llvm::createStringError(problem);
  return history.finish(program);
}

} // namespace ferrule
