// What the firmware and its host agree on: QEMU's `virt` machine, with its RAM in three parts.
#ifndef FERRULE_DEVICE_BOARD_H
#define FERRULE_DEVICE_BOARD_H

#include "service/service.h"

namespace c7x {
namespace board {

/// The first part is the firmware's own. The host maps the mailbox, and a client the last.
constexpr uint64_t kRamAddress = 0x40000000, kPrivateBytes = 510 * kMiB, kMailboxBytes = 2 * kMiB;
constexpr uint64_t kMailboxAddress = kRamAddress + kPrivateBytes;
constexpr uint64_t kSharedAddress = kMailboxAddress + kMailboxBytes;

/// The serial port is only a doorbell. The firmware rings kDone after booting, and after kRequest
/// and kEndSession. kStop ends a module that is running, and is ignored otherwise.
enum Bell : uint8_t { kRequest = 'R', kEndSession = 'E', kStop = 'S', kDone = 'D' };

struct Mailbox {
  Message request, reply;
  /// They outlast a reboot here, so a handle from before it stays stale.
  Counters counters;
  /// Why the host rang kStop.
  char stopReason[128];
  /// Lines for the host's standard error. The host empties it.
  uint32_t traceBytes;
  char trace[16 * kKiB];
};

} // namespace board
} // namespace c7x

#endif
