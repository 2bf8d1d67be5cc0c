// The process that runs modules for a ProcessBackend.
#ifndef FERRULE_DEVICE_WORKER_H
#define FERRULE_DEVICE_WORKER_H

#include "linux/linux_platform.h"
#include "protocol/host_socket.h"
#include "service/service.h"

#include <atomic>

namespace c7x {

enum class Activity : uint32_t {
  Idle,
  Serving,
  /// The client left in mid-request, and the server is about to kill the worker.
  Doomed,
};

/// What the server and each generation of worker share.
struct Ledger {
  std::atomic<Activity> activity;
  std::atomic<pid_t> standby;
  /// The last session whose client has gone.
  std::atomic<uint64_t> ended;
  Counters counters;
  /// The request in hand, and whose it is.
  Message request;
  uint64_t session;
  /// How the last worker died, if that request is still to be answered.
  bool isOwed;
  int waitStatus;
};

/// Serves the sessions that arrive on `sessions`, each a number with the client's socket and its
/// buffer, until the server has gone. A standby takes over when a byte arrives on `wake`.
[[noreturn]] void runWorker(LinuxPlatform &platform, Ledger &ledger, const File &sessions,
                            const File &wake, uint32_t limitMs);

} // namespace c7x

#endif
