// Hands out blocks of memory that was set aside at boot.
#ifndef FERRULE_DEVICE_POOL_H
#define FERRULE_DEVICE_POOL_H

#include "protocol/protocol.h"

namespace c7x {

/// First fit over a sorted table of the blocks in use. The table is apart from the memory, so a
/// module that overruns a block does not damage it, and free space needs no merging.
class Pool {
public:
  static constexpr size_t kMostBlocks = 4096;
  /// The C7x's cache line. Every block starts one, and has its last one to itself.
  static constexpr size_t kLine = 128;
  /// Whoever frees a block, if nobody does so before.
  using Owner = uint32_t;

  Pool(uint8_t *memory, size_t bytes) : memory(memory), capacity(bytes) {}
  Pool(const Pool &) = delete;
  Pool &operator=(const Pool &) = delete;

  /// Null if `bytes` is 0, `alignment` is not a power of two, or there is no room.
  uint8_t *allocate(uint64_t bytes, uint64_t alignment, Owner owner);
  /// False, and nothing happens, unless `block` is one of `owner`'s.
  bool release(const void *block, Owner owner);
  void releaseAll(Owner owner);

  PoolUse use() const { return {used, capacity, uint32_t(count)}; }
  Shortage shortage(uint64_t requested) const;

private:
  struct Block {
    size_t offset, bytes;
    Owner owner;
  };

  uint8_t *memory;
  size_t capacity, used = 0, count = 0;
  Block blocks[kMostBlocks];
};

} // namespace c7x

#endif
