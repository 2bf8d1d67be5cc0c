#include "ferrule/thread_pool.h"

#include <chrono>
#include <ctime>
#include <gtest/gtest.h>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

using ferrule::ThreadPool;
using namespace std::chrono_literals;

namespace {

template <typename Body> void forEachShare(ThreadPool &pool, ptrdiff_t count, const Body &body) {
  ferrule_task task = [](const void *arguments, ptrdiff_t begin, ptrdiff_t end) {
    (*static_cast<const Body *>(arguments))(begin, end);
  };
  ThreadPool::parallelFor(&pool, task, &body, count);
}

bool visitsEachIndexOnce(ThreadPool &pool, ptrdiff_t count) {
  std::vector<int> visits(count);
  forEachShare(pool, count, [&](ptrdiff_t begin, ptrdiff_t end) {
    for (ptrdiff_t i = begin; i < end; ++i)
      ++visits[i];
  });
  return visits == std::vector<int>(count, 1);
}

/// Which thread ran the share that starts at each index. Every share waits for all the others to
/// begin, so the caller can take none back, and a worker that fails to wake hangs the test.
std::map<ptrdiff_t, std::thread::id> ownersOfShares(ThreadPool &pool, ptrdiff_t count) {
  std::map<ptrdiff_t, std::thread::id> owners;
  std::mutex mutex;
  std::atomic<int> begun{0};
  forEachShare(pool, count, [&](ptrdiff_t begin, ptrdiff_t) {
    ++begun;
    while (begun < pool.threads())
      std::this_thread::yield();
    const std::lock_guard<std::mutex> lock(mutex);
    owners[begin] = std::this_thread::get_id();
  });
  return owners;
}

TEST(ThreadPool, CoversEveryRangeOnce) {
  ThreadPool pool;
  for (int threads : {1, 2, 3, 8}) {
    ASSERT_TRUE(pool.start(threads));
    for (ptrdiff_t count = 0; count < 40; ++count)
      ASSERT_TRUE(visitsEachIndexOnce(pool, count)) << threads << " threads, count " << count;
  }
}

TEST(ThreadPool, SplitsTheLargestRangeWithoutOverflow) {
  ThreadPool pool;
  ASSERT_TRUE(pool.start(3));
  std::atomic<ptrdiff_t> covered{0};
  forEachShare(pool, PTRDIFF_MAX, [&](ptrdiff_t begin, ptrdiff_t end) { covered += end - begin; });
  EXPECT_EQ(covered, PTRDIFF_MAX);
}

TEST(ThreadPool, GivesEachThreadTheSameShareAwakeOrAsleep) {
  ThreadPool pool;
  ASSERT_TRUE(pool.start(3));
  const auto owners = ownersOfShares(pool, 10);
  EXPECT_EQ(owners.at(0), std::this_thread::get_id());
  EXPECT_NE(owners.at(4), owners.at(7));
  for (auto pause : {0ms, 0ms, 5ms, 0ms, 5ms}) {
    std::this_thread::sleep_for(pause);
    EXPECT_EQ(ownersOfShares(pool, 10), owners);
  }
}

TEST(ThreadPool, WaitsAsleepForASlowWorker) {
  ThreadPool pool;
  ASSERT_TRUE(pool.start(2));
  std::atomic<bool> begun{false};
  bool finished = false;
  const std::clock_t start = std::clock();
  forEachShare(pool, 2, [&](ptrdiff_t begin, ptrdiff_t) {
    if (begin == 1) {
      begun = true;
      std::this_thread::sleep_for(200ms);
      finished = true;
    }
    while (!begun)
      std::this_thread::sleep_for(1ms);
  });
  EXPECT_TRUE(finished);
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 20);
}

TEST(ThreadPool, IdleWorkersUseNoProcessor) {
  ThreadPool pool;
  ASSERT_TRUE(pool.start(2));
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(200ms);
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 20);
}

TEST(ThreadPool, LosesNoLoopAroundTheMomentWorkersFallAsleep) {
  ThreadPool pool;
  ASSERT_TRUE(pool.start(2));
  for (auto pause = 100us; pause < 300us; ++pause) {
    std::this_thread::sleep_for(pause);
    ASSERT_EQ(ownersOfShares(pool, 2).size(), 2u);
  }
}

TEST(ThreadPool, ServesCallersOnSeveralThreadsAndNestedLoops) {
  ThreadPool pool;
  ASSERT_TRUE(pool.start(2));
  auto caller = [&] {
    for (int round = 0; round < 5000; ++round)
      ASSERT_TRUE(visitsEachIndexOnce(pool, 100));
    forEachShare(pool, 2, [&](ptrdiff_t, ptrdiff_t) { EXPECT_TRUE(visitsEachIndexOnce(pool, 9)); });
  };
  std::thread other(caller);
  caller();
  other.join();
}

TEST(ThreadPool, StaysSerialAfterABadThreadCount) {
  ThreadPool pool;
  for (int threads : {0, -1, ThreadPool::kMaxThreads + 1}) {
    EXPECT_FALSE(pool.start(threads));
    EXPECT_EQ(pool.threads(), 1);
    EXPECT_TRUE(visitsEachIndexOnce(pool, 5));
  }
  ASSERT_TRUE(pool.start(ThreadPool::kMaxThreads));
  EXPECT_TRUE(visitsEachIndexOnce(pool, 1000));
}

} // namespace
