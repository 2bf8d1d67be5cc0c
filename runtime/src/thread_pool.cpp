#include "ferrule/thread_pool.h"

#include <cerrno>
#include <ctime>
#include <unistd.h>

namespace ferrule {
namespace {

/// How long a thread spins before it sleeps. This outlasts the serial stretches between the loops
/// of one inference, and gives the core back soon after the last.
constexpr int64_t kSpinNanoseconds = 200000;
constexpr int kSpinsPerClockRead = 128;

int64_t nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1000000000 + now.tv_nsec;
}

void relaxCore() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/// Returns whether `ready` came true within the spinning time. A short wait never reads the clock.
template <typename Predicate> bool spinUntil(Predicate ready) {
  for (int64_t deadline = 0;;) {
    for (int spin = 0; spin < kSpinsPerClockRead; ++spin) {
      if (ready())
        return true;
      relaxCore();
    }
    if (deadline == 0)
      deadline = nanoseconds() + kSpinNanoseconds;
    else if (nanoseconds() >= deadline)
      return false;
  }
}

void sleepOn(sem_t &semaphore) {
  while (sem_wait(&semaphore) != 0 && errno == EINTR) {
  }
}

} // namespace

constexpr int ThreadPool::kMaxThreads;

bool ThreadPool::Worker::start() {
  state = State::Idle;
  sem_init(&wakeWorker, 0, 0);
  sem_init(&wakeCaller, 0, 0);
  return pthread_create(&thread, nullptr, threadMain, this) == 0;
}

void ThreadPool::Worker::stop() {
  signal(State::Stopping);
  pthread_join(thread, nullptr);
  sem_destroy(&wakeWorker);
  sem_destroy(&wakeCaller);
}

bool ThreadPool::Worker::change(State from, State to) {
  return state.compare_exchange_strong(from, to, std::memory_order_acq_rel);
}

// A thread announces its sleep in `state` (Asleep, Awaited), and whoever replaces that value posts
// the semaphore. So each sleep has exactly one wake-up, whichever of the two comes first.
void ThreadPool::Worker::signal(State next) {
  if (state.exchange(next, std::memory_order_acq_rel) == State::Asleep)
    sem_post(&wakeWorker);
}

void ThreadPool::Worker::post(ferrule_task task, const void *arguments, ptrdiff_t begin,
                              ptrdiff_t end) {
  share = {task, arguments, begin, end};
  signal(State::Posted);
}

void ThreadPool::Worker::takeBack() {
  if (state.load(std::memory_order_relaxed) == State::Posted && change(State::Posted, State::Idle))
    share.task(share.arguments, share.begin, share.end);
}

void ThreadPool::Worker::awaitShare() {
  auto finished = [this] { return state.load(std::memory_order_acquire) != State::Running; };
  if (!spinUntil(finished) && change(State::Running, State::Awaited))
    sleepOn(wakeCaller);
}

void *ThreadPool::Worker::threadMain(void *worker) {
  static_cast<Worker *>(worker)->serve();
  return nullptr;
}

void ThreadPool::Worker::serve() {
  for (;;) {
    State seen = State::Idle;
    auto called = [&] {
      seen = state.load(std::memory_order_acquire);
      return seen != State::Idle;
    };
    if (!spinUntil(called)) {
      if (change(State::Idle, State::Asleep))
        sleepOn(wakeWorker);
    } else if (seen == State::Stopping) {
      return;
    } else if (change(State::Posted, State::Running)) {
      share.task(share.arguments, share.begin, share.end);
      if (state.exchange(State::Idle, std::memory_order_acq_rel) == State::Awaited)
        sem_post(&wakeCaller);
    }
  }
}

bool ThreadPool::start(int threads) {
  stop();
  if (threads < 1 || threads > kMaxThreads)
    return false;
  owner = getpid();
  for (; workerCount < threads - 1; ++workerCount) {
    if (!workers[workerCount].start()) {
      stop();
      return false;
    }
  }
  return true;
}

void ThreadPool::stop() {
  // After a fork there is no worker to join, and no caller left to end a loop that was running.
  if (owner != getpid()) {
    workerCount = 0;
    busy = false;
  }
  while (workerCount > 0)
    workers[--workerCount].stop();
}

void ThreadPool::parallelFor(void *pool, ferrule_task task, const void *arguments,
                             ptrdiff_t count) {
  if (count <= 0)
    return;
  ThreadPool &self = *static_cast<ThreadPool *>(pool);
  const ptrdiff_t shares = count < self.threads() ? count : self.threads();
  if (shares == 1 || self.busy.exchange(true, std::memory_order_acquire)) {
    task(arguments, 0, count);
    return;
  }

  // The longer shares come first, because the caller starts first.
  const ptrdiff_t length = count / shares, longer = count % shares;
  auto startOf = [=](ptrdiff_t share) {
    return share * length + (share < longer ? share : longer);
  };
  for (ptrdiff_t share = 1; share < shares; ++share)
    self.workers[share - 1].post(task, arguments, startOf(share), startOf(share + 1));
  task(arguments, 0, startOf(1));
  for (ptrdiff_t share = 1; share < shares; ++share)
    self.workers[share - 1].takeBack();
  for (ptrdiff_t share = 1; share < shares; ++share)
    self.workers[share - 1].awaitShare();
  self.busy.store(false, std::memory_order_release);
}

} // namespace ferrule
