// Finds out what a pass, a pipeline or a single rewrite did to the IR, in any dialect, with no help
// from the code that did it.
//
//   manager.reset(op, "canonicalize");
//   ... change the IR under op ...
//   for (const Mutation &mutation : manager.getMutations(op))
//     mutation.print(llvm::errs());
#pragma once

#include "provenance/Mutation.h"

namespace provenance {

struct Snapshot;

/// Not thread-safe. A step costs time in proportion to the size of the IR under its root.
class IRMutationManager {
public:
  enum class Mode : uint8_t {
    /// Between `reset` and `getMutations`, each location is wrapped in a tag that is unique to its
    /// operation, so that whatever inherits the location names its origin exactly.
    TagLocations,
    /// The IR is only read, for passes that inspect locations. Operations are matched by name,
    /// location, attributes and order, so the result is the same on every run, but an operation
    /// that is replaced by its like counts as the same one.
    ReadOnly,
  };

  explicit IRMutationManager(Mode mode = Mode::TagLocations);
  ~IRMutationManager();

  /// Starts a step on `root` and all that it holds. `root` itself must outlive the step.
  void reset(mlir::Operation *root, llvm::StringRef stepName);

  /// Ends the step, and gives every location back as it would be without tracking.
  std::vector<Mutation> getMutations(mlir::Operation *root);

  /// The id of an operation that the last step on it saw.
  [[nodiscard]] std::optional<OpId> idOf(mlir::Operation *op) const;

  struct Ancestor {
    OpRef op;
    /// The step that derived something from it.
    llvm::StringRef step;
  };
  /// Every operation that `id` was made from or copied from, nearest first.
  [[nodiscard]] std::vector<Ancestor> getLineage(OpId id) const;

private:
  void identify(Snapshot &snapshot);

  Mode mode;
  llvm::StringRef step;
  std::unique_ptr<Snapshot> before;
  OpId nextId = 0;
  llvm::DenseMap<mlir::Operation *, OpRef> known;
  llvm::DenseMap<OpId, llvm::SmallVector<Ancestor, 1>> parents;
};

} // namespace provenance
