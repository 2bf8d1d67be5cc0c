#include "ferrule/memory_pool.h"

#include <gtest/gtest.h>

using ferrule::MemoryPool;

namespace {

alignas(FERRULE_ALIGNMENT) unsigned char buffer[256];

TEST(MemoryPool, AlignsEveryBlock) {
  MemoryPool pool(buffer, sizeof buffer);
  EXPECT_EQ(pool.allocate(1), buffer);
  EXPECT_EQ(pool.allocate(65), buffer + 64);
  EXPECT_EQ(pool.allocate(64), buffer + 192);
  EXPECT_EQ(pool.used(), sizeof buffer);
}

TEST(MemoryPool, SkipsToAlignmentInAnUnalignedBuffer) {
  MemoryPool pool(buffer + 1, 200);
  EXPECT_EQ(pool.capacity(), 137u);
  EXPECT_EQ(pool.allocate(137), buffer + 64);
  EXPECT_EQ(pool.allocate(0), nullptr);
}

TEST(MemoryPool, RefusesWhatDoesNotFitAndTakesNothing) {
  MemoryPool pool(buffer, sizeof buffer);
  pool.allocate(10);
  EXPECT_EQ(pool.allocate(193), nullptr);
  EXPECT_EQ(pool.allocate(SIZE_MAX), nullptr);
  EXPECT_EQ(pool.used(), 10u);
  EXPECT_EQ(MemoryPool(nullptr, 100).allocate(1), nullptr);
  EXPECT_EQ(MemoryPool(buffer + 1, 8).allocate(1), nullptr);
}

TEST(MemoryPool, ReusesWhatIsReleased) {
  MemoryPool pool(buffer, sizeof buffer);
  pool.allocate(10);
  const size_t mark = pool.used();
  void *block = pool.allocate(100);
  pool.releaseTo(mark);
  EXPECT_EQ(pool.allocate(100), block);
}

} // namespace
