// Worker threads for the parallel loops of compiled models. Needs POSIX threads.
#ifndef FERRULE_THREAD_POOL_H
#define FERRULE_THREAD_POOL_H

#include "ferrule_abi.h"

#include <atomic>
#include <pthread.h>
#include <semaphore.h>
#include <sys/types.h>

namespace ferrule {

/// Splits each loop into one contiguous share a thread. The split depends on the loop's length
/// alone, so a thread meets the data it left in its cache. A worker that has not begun when the
/// caller finishes its own share loses that one to the caller: a sleeping or descheduled worker
/// never holds a loop up.
///
///   context.parallel_for = ThreadPool::parallelFor;
///   context.pool = &pool;
///
/// A forked child has none of the workers, so its loops run on the caller until it calls start().
/// A task must not fork.
class ThreadPool {
public:
  static constexpr int kMaxThreads = 64;

  ThreadPool() = default;
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;
  ~ThreadPool() { stop(); }

  /// Runs loops on `threads` threads from now on, of which the caller is one. Returns false, and
  /// leaves the pool serial, if `threads` is not in 1..kMaxThreads or the system refuses a thread.
  /// Like stop(), it must not overlap a loop.
  bool start(int threads);

  /// Ends the workers. Later loops run on the caller.
  void stop();

  int threads() const { return workerCount + 1; }

  /// A ferrule_parallel_for whose `pool` is a ThreadPool. Any thread may call it; a loop that finds
  /// the pool busy runs on its caller.
  static void parallelFor(void *pool, ferrule_task task, const void *arguments, ptrdiff_t count);

private:
  /// One thread and its mailbox. The mailbox fills one cache line, so handing a share over and
  /// hearing that it is done moves nothing else between cores.
  class alignas(FERRULE_ALIGNMENT) Worker {
  public:
    bool start();
    void stop();
    void post(ferrule_task task, const void *arguments, ptrdiff_t begin, ptrdiff_t end);
    /// Runs the posted share on the calling thread, unless the worker has begun it.
    void takeBack();
    void awaitShare();

  private:
    enum class State { Idle, Asleep, Posted, Running, Awaited, Stopping };

    static void *threadMain(void *worker);
    void serve();
    void signal(State next);
    bool change(State from, State to);

    std::atomic<State> state{State::Idle};
    struct Share {
      ferrule_task task;
      const void *arguments;
      ptrdiff_t begin, end;
    } share{};
    pthread_t thread{};
    alignas(FERRULE_ALIGNMENT) sem_t wakeWorker{};
    sem_t wakeCaller{};
  };

  Worker workers[kMaxThreads - 1];
  int workerCount = 0;
  /// The process that the workers run in.
  pid_t owner = 0;
  std::atomic<bool> busy{false};
};

} // namespace ferrule

#endif
