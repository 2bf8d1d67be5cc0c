// Locations that name one operation of a snapshot, and wrap the location that it had.
#pragma once

#include "Snapshot.h"

namespace provenance {

/// For each operation, the indices in the tagged snapshot of the tags that its location held.
using Tags = std::vector<llvm::SmallVector<int, 1>>;

void addTags(const Snapshot &snapshot);

/// Takes the tags out of the IR that `snapshot` has just been taken of, and out of `snapshot`.
Tags removeTags(Snapshot &snapshot);

} // namespace provenance
