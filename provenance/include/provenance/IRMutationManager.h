// Finds out what a pass, a pipeline or a single rewrite did to the IR, in any dialect, with no help
// from the code that did it.
//
//   manager.reset(op, "canonicalize");
//   ... change the IR under op ...
//   for (const Mutation &mutation : manager.getMutations(op))
//     mutation.print(llvm::errs());
#pragma once

#include "provenance/Mutation.h"

#include <deque>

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
  /// The IR at the start of the step under way, or else at the end of the last one.
  std::unique_ptr<Snapshot> latest;
  bool isInStep = false;
  OpId nextId = 0;
  /// By id, the index that an operation had when it was last tagged.
  std::vector<int> indexOf;
  /// The operations that earlier steps saw, and that are not in `latest`.
  llvm::DenseMap<mlir::Operation *, OpRef> elsewhere;
  /// Each operation with one that it was made from. They are indexed only when a lineage is wanted.
  std::deque<std::pair<OpId, Ancestor>> descents;
  mutable llvm::DenseMap<OpId, llvm::SmallVector<const Ancestor *, 1>> parents;
  mutable size_t indexedDescents = 0;
};

} // namespace provenance
