// Keeps `fork` out of the middle of a compile's step.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <pthread.h>
#include <thread>

namespace ferrule {

/// LLVM and MLIR take process-wide locks, as does each first use of a local static. A child that
/// was forked while another thread held one would wait on it for ever. So a fork waits until every
/// compile has ended or has called into Python, which one does between any two steps. Python forks
/// with the GIL held, and a compile needs the GIL to go on.
class ForkDelay {
public:
  static void install() { pthread_atfork(awaitCompiles, nullptr, nullptr); }

  /// Releases the GIL for a compile.
  class Native {
  public:
    Native() = default;
    Native(const Native &) = delete;
    Native &operator=(const Native &) = delete;
    ~Native() { --running; }

  private:
    int count = ++running;
    nanobind::gil_scoped_release released;
  };

  /// Takes the GIL back, inside a `Native`.
  class Python {
  public:
    Python() = default;
    Python(const Python &) = delete;
    Python &operator=(const Python &) = delete;
    ~Python() { ++running; }

  private:
    int count = --running;
    nanobind::gil_scoped_acquire gil;
  };

private:
  static void awaitCompiles() {
    while (running > 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  static inline std::atomic<int> running = 0;
};

} // namespace ferrule
