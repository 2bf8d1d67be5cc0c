// Memory that the application sets aside for the runtime, which takes none from the heap.
#ifndef FERRULE_MEMORY_POOL_H
#define FERRULE_MEMORY_POOL_H

#include "ferrule_abi.h"

namespace ferrule {

/// Hands out consecutive blocks of a buffer that it does not own, each aligned to
/// FERRULE_ALIGNMENT. Not thread-safe.
class MemoryPool {
public:
  /// An unaligned buffer loses the bytes before its first aligned one.
  MemoryPool(void *buffer, size_t bytes);
  MemoryPool(const MemoryPool &) = delete;
  MemoryPool &operator=(const MemoryPool &) = delete;

  /// The most of a pool that a block of `bytes` takes.
  static constexpr size_t footprint(size_t bytes) {
    return (bytes + FERRULE_ALIGNMENT - 1) / FERRULE_ALIGNMENT * FERRULE_ALIGNMENT;
  }

  /// Returns null, and takes nothing, if the block does not fit.
  void *allocate(size_t bytes);

  /// Frees every block that was allocated since used() returned `mark`.
  void releaseTo(size_t mark) { usedBytes = mark < usedBytes ? mark : usedBytes; }

  size_t used() const { return usedBytes; }
  size_t capacity() const { return capacityBytes; }

private:
  unsigned char *base = nullptr;
  size_t capacityBytes = 0;
  size_t usedBytes = 0;
};

} // namespace ferrule

#endif
