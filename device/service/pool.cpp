#include "service/pool.h"

#include <string.h>

namespace c7x {

uint8_t *Pool::allocate(uint64_t bytes, uint64_t alignment, Owner owner) {
  if (bytes == 0 || bytes > capacity || alignment > capacity ||
      (alignment & (alignment - 1)) != 0 || count == kMostBlocks)
    return nullptr;
  bytes = alignUp(bytes, kLine);
  if (alignment < kLine)
    alignment = kLine;

  const uintptr_t base = reinterpret_cast<uintptr_t>(memory);
  for (size_t i = 0; i <= count; ++i) {
    const size_t gap = i == 0 ? 0 : blocks[i - 1].offset + blocks[i - 1].bytes;
    const size_t offset = alignUp(base + gap, alignment) - base;
    if (!fits(offset, bytes, i == count ? capacity : blocks[i].offset))
      continue;
    memmove(blocks + i + 1, blocks + i, (count - i) * sizeof(Block));
    blocks[i] = {offset, bytes, owner};
    count += 1;
    used += bytes;
    return memory + offset;
  }
  return nullptr;
}

bool Pool::release(const void *block, Owner owner) {
  for (size_t i = count; i-- > 0;) {
    if (memory + blocks[i].offset != block || blocks[i].owner != owner)
      continue;
    used -= blocks[i].bytes;
    count -= 1;
    memmove(blocks + i, blocks + i + 1, (count - i) * sizeof(Block));
    return true;
  }
  return false;
}

void Pool::releaseAll(Owner owner) {
  size_t kept = 0;
  used = 0;
  for (size_t i = 0; i < count; ++i) {
    if (blocks[i].owner == owner)
      continue;
    used += blocks[i].bytes;
    blocks[kept++] = blocks[i];
  }
  count = kept;
}

Shortage Pool::shortage(uint64_t requested) const {
  auto clamp = [](uint64_t bytes) { return bytes > UINT32_MAX ? UINT32_MAX : uint32_t(bytes); };
  return {clamp(requested), clamp(capacity - used), clamp(capacity)};
}

} // namespace c7x
