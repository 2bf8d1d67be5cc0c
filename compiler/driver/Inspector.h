// Watches a compile, step by step: its history, and the dumps, logs and times that were asked for.
#pragma once

#include "driver/History.h"
#include "driver/Pipeline.h"

#include <chrono>

namespace ferrule {

/// None of these changes the output. A list of steps may hold a step, a pass (for all its runs) or
/// `all`.
struct InspectionOptions {
  /// An existing folder, for the IR after each of `dumpedSteps` and for their mutations.
  std::string dumpFolder;
  std::vector<std::string> dumpedSteps;
  /// Steps to report on standard error; `matches`, `declines` or `decisions` report that of all.
  std::vector<std::string> logged;
  bool timesSteps = false;
};

class Inspector : public StepObserver {
public:
  explicit Inspector(InspectionOptions options) : options(std::move(options)) {}

  void afterImport(mlir::ModuleOp module);
  void beforeStep(llvm::StringRef name, const mlir::Pass &pass, mlir::ModuleOp module) override;
  void idleStep(llvm::StringRef name, mlir::ModuleOp module) override;
  void afterStep(llvm::StringRef name, mlir::ModuleOp module) override;

  /// Returns the text of history.json, or why a dump could not be written.
  llvm::Expected<std::string> finish(const Program &program);

private:
  using Clock = std::chrono::steady_clock;
  struct Time {
    std::string step;
    Clock::duration pass, tracking;
  };

  void record(llvm::StringRef name, mlir::ModuleOp module,
              llvm::ArrayRef<provenance::Mutation> mutations);
  void log(llvm::StringRef step, llvm::ArrayRef<const provenance::Mutation *> mutations,
           llvm::ArrayRef<Decline> declines) const;
  void dumpState(mlir::ModuleOp module);
  void dumpStep(llvm::StringRef name, mlir::ModuleOp module,
                llvm::MutableArrayRef<provenance::Mutation> mutations);
  void append(llvm::StringRef file, llvm::StringRef text);
  void printTimes() const;

  InspectionOptions options;
  // Passes read locations to form layers and name functions, so they must not see tags.
  provenance::IRMutationManager manager{provenance::IRMutationManager::Mode::ReadOnly};
  History history{manager};
  DecisionListener listener;
  size_t declineCount = 0;
  int stepCount = 0;
  /// The file name for the IR as it is now, after the last step that changed it, and that IR if it
  /// has been written.
  std::string stateFile;
  std::optional<provenance::Dump> state;
  std::string problem;
  std::vector<Time> times;
  Clock::time_point passStart;
};

} // namespace ferrule
