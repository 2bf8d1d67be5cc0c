// Waking a process on another core costs more than all the rest of a request, most of all in a
// virtual machine. So each side of a connection polls for a moment before it sleeps.
#ifndef FERRULE_DEVICE_SPINNER_H
#define FERRULE_DEVICE_SPINNER_H

#include <algorithm>
#include <chrono>
#include <poll.h>

namespace c7x {

class Spinner {
public:
  /// Returns when `file` is readable, or after 100 microseconds. Where that is in vain, as with a
  /// slow model or one core, it tries ever more rarely.
  void await(int file) {
    if (skipped++ < toSkip)
      return;
    skipped = 0;
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    pollfd event{file, POLLIN, 0};
    while (poll(&event, 1, 0) == 0) {
      if (std::chrono::steady_clock::now() > end) {
        toSkip = std::min(2 * toSkip + 1, 63);
        return;
      }
    }
    toSkip /= 2;
  }

private:
  int skipped = 0, toSkip = 0;
};

} // namespace c7x

#endif
