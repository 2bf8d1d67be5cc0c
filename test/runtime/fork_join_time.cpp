// Prints the time of one fork and join on two threads.
#include "ferrule/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kLoops = 100000;

/// An empty loop would end before the worker woke, and time no hand-over. So each share is busy for
/// this long, which is then taken off the result.
constexpr std::chrono::nanoseconds kShareTime{2000};

void keepBusy(const void *, ptrdiff_t, ptrdiff_t) {
  for (const auto end = Clock::now() + kShareTime; Clock::now() < end;) {
  }
}

double medianNanoseconds(ferrule::ThreadPool &pool) {
  std::vector<std::chrono::duration<double, std::nano>> times(kLoops);
  for (auto &time : times) {
    const auto start = Clock::now();
    ferrule::ThreadPool::parallelFor(&pool, keepBusy, nullptr, pool.threads());
    time = Clock::now() - start;
  }
  std::nth_element(times.begin(), times.begin() + kLoops / 2, times.end());
  return times[kLoops / 2].count();
}

} // namespace

int main() {
  ferrule::ThreadPool pool;
  const double serial = medianNanoseconds(pool);
  if (!pool.start(2))
    return 1;
  std::printf("fork and join on two threads: %.0f ns\n", medianNanoseconds(pool) - serial);
}
