#include "ferrule/thread_pool.h"

#include <chrono>
#include <ctime>
#include <gtest/gtest.h>
#include <map>
#include <mutex>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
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

/// Whether a child can use the pool, give it workers of its own, and stop it.
bool worksInAChild(ThreadPool &pool) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    // Its threads take over the stacks of those that the fork left behind.
    ThreadPool other;
    const bool works = other.start(3) && visitsEachIndexOnce(pool, 100) && pool.start(2) &&
                       ownersOfShares(pool, 2).size() == 2;
    pool.stop();
    _exit(works ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(ThreadPoolFork, AChildRestartsAPoolThatWasIdleOrInALoop) {
  ThreadPool pool;
  ASSERT_TRUE(pool.start(3));
  EXPECT_TRUE(worksInAChild(pool));

  std::atomic<bool> isInLoop{false}, hasForked{false};
  std::thread caller([&] {
    forEachShare(pool, 3, [&](ptrdiff_t, ptrdiff_t) {
      isInLoop = true;
      while (!hasForked)
        std::this_thread::sleep_for(1ms);
    });
  });
  while (!isInLoop)
    std::this_thread::yield();
  EXPECT_TRUE(worksInAChild(pool));
  hasForked = true;
  caller.join();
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
