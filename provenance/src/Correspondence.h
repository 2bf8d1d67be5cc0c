// Which operations after a step stand for which before it.
#pragma once

#include "Tags.h"

namespace provenance {

/// "Old" indices are into the snapshot before the step, and "new" ones into the one after.
struct Correspondence {
  /// `tags` is empty if the step ran without them.
  Correspondence(const Snapshot &before, const Snapshot &after, const Tags &tags);

  /// The operand as it would have been written before the step, if that value existed.
  [[nodiscard]] std::optional<ValueRef> toOld(ValueRef value) const;

  const Snapshot &before, &after;
  /// The same operation or block on the other side, or `kNone`.
  std::vector<int> oldOp, newOp, oldBlock, newBlock;
  /// For a new index, the other operations that went into it; for an old one, the reverse.
  std::vector<llvm::SmallVector<int, 1>> sources, targets;
  /// New operations, each with a surviving one whose location it took.
  std::vector<std::pair<int, int>> copies;
};

/// The mutations of operations, then of blocks and regions.
std::vector<Mutation> classify(const Correspondence &match);

} // namespace provenance
