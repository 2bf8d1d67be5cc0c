// The ways to run each stretch of a model's layers, with the memory and the work that each takes.
#pragma once

#include "loop/tile/InPlace.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace ferrule {

/// A way to run the steps from `begin` up to `end`.
struct StreamedRun {
  size_t begin, end;
  /// Null for one step that is computed whole.
  std::optional<RowSchedule> schedule;
  llvm::SmallVector<mlir::Value> shrunk;
  std::optional<Overwrite> overwrite;
  /// Bytes of the arena that are live meanwhile, and roughly the instructions that it adds.
  int64_t peak = 0, cost = 0;
};

/// Runs that follow one another from the first step to the last.
using StreamPlan = llvm::SmallVector<const StreamedRun *>;

/// The steps of an entry function, and the buffers that each needs.
class StreamedSteps {
public:
  /// Null if a buffer's size varies.
  static std::optional<StreamedSteps> of(mlir::func::FuncOp entry);

  [[nodiscard]] size_t size() const { return steps.size(); }
  [[nodiscard]] mlir::Operation *step(size_t number) const { return steps[number]; }
  [[nodiscard]] llvm::SmallVector<const RowLayer *> layersOf(const StreamedRun &run) const;

  /// The step as it is.
  [[nodiscard]] StreamedRun plainRun(size_t step) const;
  /// Every run that saves memory, and each step as it is, in the order of their ends.
  [[nodiscard]] std::vector<StreamedRun> allRuns() const;
  [[nodiscard]] int64_t plainPeak(const StreamedRun &run) const;
  /// The arena that `storage-rewrite` will make of `plan`, but for the scratch of later passes.
  [[nodiscard]] int64_t arenaOf(const StreamPlan &plan) const;
  /// What is left for the arena of the memory that an interpreter needs. That stores no padding,
  /// and keeps the inputs and outputs with the other tensors.
  [[nodiscard]] int64_t interpreterArena() const;

private:
  struct Lifetime {
    size_t first, last;
    /// The steps before its allocation.
    size_t declared;
  };

  [[nodiscard]] int64_t liveBytes(size_t begin, size_t end) const {
    return startedBefore[end] - endedBefore[begin];
  }
  void weigh(StreamedRun &run) const;
  /// Takes the one that saves the most, of those that the buffers' lifetimes allow.
  void chooseOverwrite(StreamedRun &run, llvm::ArrayRef<Overwrite> candidates) const;

  Target target;
  llvm::SmallVector<mlir::Operation *> steps;
  /// For each step; null for one that cannot run by rows.
  std::vector<std::optional<RowLayer>> layers;
  /// For each stage, the instructions that running it by rows adds.
  llvm::DenseMap<mlir::Operation *, int64_t> rowCosts;
  /// Of the arguments, and of the buffers in the arena in the order of their allocations.
  llvm::MapVector<mlir::Value, Lifetime> lifetimes;
  /// By step, the bytes of the arena's buffers whose first use, and whose last, is before it.
  llvm::SmallVector<int64_t> startedBefore, endedBefore;
};

} // namespace ferrule
