// Requests and their replies over a transport, with deadlines.
#ifndef FERRULE_DEVICE_CHANNEL_H
#define FERRULE_DEVICE_CHANNEL_H

#include "client/transport.h"
#include "protocol/spinner.h"

#include <chrono>

namespace c7x {

/// One request is outstanding at most. Everything here throws Error.
class Channel {
public:
  using Milliseconds = std::chrono::milliseconds;

  explicit Channel(std::unique_ptr<Transport> transport);

  Transport &transport() const;
  bool isOpen() const;
  /// Whether the service may still be at work on the shared buffer.
  bool isOwedReply() const { return isOwed; }

  /// Waits out a request that was given up. Call it before writing to the shared buffer.
  void settle(Milliseconds patience);
  /// Fills in the header but for its type.
  void send(Message &request, Milliseconds patience);
  /// False if a signal came first, and `isInterruptible`.
  bool receive(Message &reply, bool isInterruptible);

  /// Lets go of the service, and hands over the buffer's addresses, which now hold zeros.
  Mapping disconnect();

private:
  using Clock = std::chrono::steady_clock;
  enum class Outcome { Replied, Interrupted, Late };

  Outcome await(Message &reply, bool isInterruptible);
  [[noreturn]] void lose(int error);

  std::unique_ptr<Transport> link;
  Spinner spinner;
  pid_t owner = getpid();
  uint32_t sequence, sentType = 0;
  bool isOwed = false;
  std::string lossReason;
  Milliseconds allowed{};
  Clock::time_point deadline;
};

} // namespace c7x

#endif
