// Runs the service core in a worker process, so that a module that crashes or hangs costs one
// request.
//
// The worker reads the client's socket itself, and the server only watches. After each load or
// unload the worker forks a standby, which sleeps. If the worker dies, the standby takes its place,
// answers the request that was lost, and goes on with every module as it was at that fork.
#ifndef FERRULE_DEVICE_PROCESS_BACKEND_H
#define FERRULE_DEVICE_PROCESS_BACKEND_H

#include "linux/linux_platform.h"
#include "linux/server.h"

namespace c7x {

struct Ledger;

class ProcessBackend final : public Backend {
public:
  /// A request may take `limitMs`, or any time if that is 0.
  ProcessBackend(size_t ddrBytes, uint32_t limitMs, bool isQuiet);
  ~ProcessBackend() override;

  const char *platform() const override { return "linux"; }
  uint16_t machine() const override { return host.machine(); }
  const File &prepareBuffer() override;
  void beginSession(const File &connection) override;
  void endSession() override;
  void advance(bool isReadable) override;

private:
  void startWorker();
  void replaceWorker(int waitStatus);
  void offerSession();

  LinuxPlatform host;
  uint32_t limitMs;
  Mapping ledgerMemory;
  Ledger *ledger;
  /// The server's ends, and the workers', of the sockets that carry sessions and wake the standby.
  File sessions, workerSessions, wake, workerWake;
  pid_t worker = 0;
  uint64_t session = 0;
  const File *client = nullptr;
  File buffer;
};

} // namespace c7x

#endif
