#include "client/channel.h"

#include <climits>
#include <tuple>

namespace c7x {

// A board may still deliver the reply to an earlier client, so each starts at another number.
Channel::Channel(std::unique_ptr<Transport> transport)
    : link(std::move(transport)), sequence(uint32_t(Clock::now().time_since_epoch().count())) {}

bool Channel::isOpen() const { return link && lossReason.empty() && owner == getpid(); }

Transport &Channel::transport() const {
  if (!link)
    throw Error(kErrorGeneric, "the client is closed");
  return *link;
}

void Channel::lose(int error) {
  isOwed = false;
  const bool isClosed = error == 0 || error == EPIPE || error == ECONNRESET;
  lossReason = "lost the connection to the service, " + link->description + ": " +
               (isClosed ? "it has stopped" : std::strerror(error));
  throw Error(kErrorGeneric, lossReason);
}

void Channel::settle(Milliseconds patience) {
  transport();
  if (!lossReason.empty())
    throw Error(kErrorGeneric, lossReason);
  if (owner != getpid())
    throw Error(kErrorGeneric, "the connection belongs to the process that this one forked from");
  if (!isOwed)
    return;
  Message late;
  deadline = Clock::now() + patience;
  if (await(late, /*isInterruptible=*/false) == Outcome::Late)
    throw Error(kErrorBusy, "the service is still busy with a request that was given up");
}

void Channel::send(Message &request, Milliseconds patience) {
  settle(patience);
  sentType = request.header.type;
  request.header = {sentType, ++sequence, uint32_t(request.size), kSuccess};
  link->publish();
  while (!link->send(request))
    if (errno != EINTR)
      lose(errno);
  isOwed = true;
  allowed = patience;
  deadline = Clock::now() + patience;
}

Channel::Outcome Channel::await(Message &reply, bool isInterruptible) {
  spinner.await(link->messages.get());
  while (true) {
    const int64_t left = (deadline - Clock::now()) / Milliseconds(1) + 1;
    pollfd event{link->messages.get(), POLLIN, 0};
    const int ready = poll(&event, 1, int(std::min<int64_t>(std::max<int64_t>(left, 0), INT_MAX)));
    if (ready == 0 && Clock::now() >= deadline)
      return Outcome::Late;
    if (ready == 0)
      continue;
    const ssize_t size = ready < 0 ? -1 : read(event.fd, reply.bytes, kMessageBytes);
    if (size < 0 && errno == EINTR) {
      if (isInterruptible)
        return Outcome::Interrupted;
      continue;
    }
    if (size <= 0)
      lose(size == 0 ? 0 : errno);
    reply.size = size_t(size);
    if (reply.size >= sizeof(Header) && reply.header.sequence == sequence) {
      isOwed = false;
      return Outcome::Replied;
    }
  }
}

bool Channel::receive(Message &reply, bool isInterruptible) {
  if (!isOwed)
    throw Error(kErrorInvalid, "no request is waiting for its reply");
  reply = {};
  const Outcome outcome = await(reply, isInterruptible);
  if (outcome == Outcome::Interrupted)
    return false;
  if (outcome == Outcome::Late)
    throw Error(kErrorTimeout,
                "timed out: no reply after " + std::to_string(allowed.count()) + " ms from " +
                    link->description +
                    (link->isTiFirmware() ? "; if the DSP hangs, restart it with remoteproc" : ""));
  link->fetch();
  if (reply.header.status == kSuccess &&
      (reply.header.type != replyType(sentType) || reply.size < messageSizes(sentType).reply))
    throw Error(kErrorInvalid, "the service sent a damaged reply");
  return true;
}

Mapping Channel::disconnect() {
  if (!link)
    return {};
  Mapping addresses = std::move(link->buffer);
  // If this fails the buffer stays mapped, which is as safe.
  std::ignore = mmap(addresses.get(), kShared.bytes, PROT_READ | PROT_WRITE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  link.reset();
  isOwed = false;
  return addresses;
}

} // namespace c7x
