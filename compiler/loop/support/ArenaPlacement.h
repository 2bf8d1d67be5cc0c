// Gives blocks of memory with known lifetimes their offsets in one arena.
#pragma once

#include "llvm/ADT/SmallVector.h"

namespace ferrule {

constexpr int64_t kArenaAlignment = 64;

struct ArenaBlock {
  int64_t bytes = 0;
  /// The first and last step that use it.
  int64_t first = INT64_MAX, last = -1;
  /// A block whose last step is this one's first. They may overlap if this one starts at least
  /// `lead` bytes earlier.
  const ArenaBlock *overwrites = nullptr;
  int64_t lead = 0;
  int64_t offset = 0;

  [[nodiscard]] bool isLiveWith(const ArenaBlock &other) const {
    return first <= other.last && other.first <= last;
  }
};

/// Sets the offsets, and returns the arena's size. The order of `blocks` breaks ties.
int64_t placeBlocks(llvm::SmallVector<ArenaBlock *> blocks);

} // namespace ferrule
