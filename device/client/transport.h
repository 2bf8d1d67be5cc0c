// A connection to a service: a file that carries one message a read or write, and a shared buffer.
#ifndef FERRULE_DEVICE_TRANSPORT_H
#define FERRULE_DEVICE_TRANSPORT_H

#include "c7x_runtime.h"
#include "protocol/host_socket.h"

namespace c7x {

/// The module that TI's firmware holds, if `handle` is not 0. The firmware cannot be asked, so the
/// clients of a board keep this note for each other.
struct Resident {
  uint32_t handle, fileBytes;
  /// Whether it was left on purpose, and not by a client that died.
  uint32_t isKept;
};

class Transport {
public:
  enum class Kind { Rpmsg, Socket, Private };

  virtual ~Transport() = default;

  /// False, with errno set, on failure.
  virtual bool send(const Message &request) = 0;
  /// Call these after writing to the buffer, and before reading what the service wrote there.
  virtual void publish() {}
  virtual void fetch() {}

  virtual Resident resident() const { return {}; }
  virtual void setResident(const Resident & /*resident*/) {}

  /// Only TI's firmware is reached over rpmsg.
  bool isTiFirmware() const { return kind == Kind::Rpmsg; }

  Kind kind = Kind::Socket;
  std::string description;
  /// The architecture of the modules that the service runs.
  uint16_t machine = 0;
  File messages;
  Mapping buffer;
};

/// These throw Error, with the way to fix it.
std::unique_ptr<Transport> connectToSocket(const std::string &path);
std::unique_ptr<Transport> startPrivateService();
std::unique_ptr<Transport> connectToBoard();

/// The socket in C7X_COMPUTE_SOCKET if that is set, else rpmsg on a board, else a private service.
/// A board whose DSP is out of order is an error, and never a reason to emulate.
Transport::Kind chooseTransport();
std::unique_ptr<Transport> connect();

} // namespace c7x

#endif
