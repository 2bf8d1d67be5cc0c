// Locations that name one operation of a snapshot, and wrap the location that it had.
#pragma once

#include "Snapshot.h"

namespace provenance {

/// For each operation, the indices in the tagged snapshot of the tags that its location held.
using Tags = std::vector<llvm::SmallVector<int, 1>>;

/// A tag holds its operation's id, so that it can serve in later steps too. This notes in `indexOf`
/// where in `snapshot` each id is.
void addTags(Snapshot &snapshot, llvm::MutableArrayRef<int> indexOf);

/// Takes the tags out of the IR that `snapshot` has just been taken of, and out of `snapshot`.
Tags removeTags(Snapshot &snapshot, const Snapshot &tagged, llvm::ArrayRef<int> indexOf);

} // namespace provenance
