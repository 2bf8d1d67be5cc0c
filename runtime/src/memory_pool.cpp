#include "ferrule/memory_pool.h"

namespace ferrule {

MemoryPool::MemoryPool(void *buffer, size_t bytes) {
  const size_t skipped = (0 - reinterpret_cast<uintptr_t>(buffer)) % FERRULE_ALIGNMENT;
  if (buffer && skipped <= bytes) {
    base = static_cast<unsigned char *>(buffer) + skipped;
    capacityBytes = bytes - skipped;
  }
}

void *MemoryPool::allocate(size_t bytes) {
  const size_t start = footprint(usedBytes);
  if (!base || start > capacityBytes || bytes > capacityBytes - start)
    return nullptr;
  usedBytes = start + bytes;
  return base + start;
}

} // namespace ferrule
