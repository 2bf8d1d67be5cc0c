// The host's side of the firmware: starts QEMU, and carries messages between it and a client.
// Tensors are not carried, since the client's shared buffer is part of the guest's RAM.
#ifndef FERRULE_DEVICE_QEMU_BACKEND_H
#define FERRULE_DEVICE_QEMU_BACKEND_H

#include "linux/server.h"
#include "protocol/module_abi.h"
#include "qemu/board.h"

#include <chrono>

namespace c7x {

class QemuBackend final : public Backend {
public:
  /// Returns once the firmware has booted. A request may take `limitMs`, or any time if that is 0.
  QemuBackend(std::string firmware, uint32_t limitMs, bool isQuiet);
  ~QemuBackend() override;

  const char *platform() const override { return "qemu"; }
  uint16_t machine() const override { return kMachineArm; }
  const File &prepareBuffer() override;
  void beginSession(const File &connection) override { client = &connection; }
  void endSession() override;
  Wait wait() const override;
  void advance(bool isReadable) override;

private:
  using Clock = std::chrono::steady_clock;

  void boot();
  void powerOff();
  void ring(board::Bell bell);
  bool awaitDone(int timeoutMs);
  bool stopAndAwait(const char *reason);
  void beginRequest();
  void finishRequest(bool isAnswered);
  void reboot();
  void report(const char *line) const;

  std::string firmware;
  uint32_t limitMs;
  bool isQuiet;
  File buffer, mailboxFile, doorbell;
  Mapping bufferMemory, mailboxMemory;
  board::Mailbox *mailbox;
  pid_t qemu = 0;
  const File *client = nullptr;
  bool isServing = false;
  Message request{};
  Clock::time_point deadline;
};

} // namespace c7x

#endif
