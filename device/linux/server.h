// The front of ferrule-service: it admits one client at a time, and hands it to a backend.
#ifndef FERRULE_DEVICE_SERVER_H
#define FERRULE_DEVICE_SERVER_H

#include "protocol/host_socket.h"

namespace c7x {

/// Whatever runs the service core. Its methods throw std::runtime_error if it cannot go on.
class Backend {
public:
  virtual ~Backend() = default;

  virtual const char *platform() const = 0;
  virtual uint16_t machine() const = 0;

  /// The shared buffer for the next client, with nothing of the last one in it.
  virtual const File &prepareBuffer() = 0;
  /// Starts serving `client`, which stays open until `endSession`.
  virtual void beginSession(const File &client) = 0;
  virtual void endSession() = 0;

  /// `advance` is called when `file`, if there is one, is readable, when `timeoutMs` have passed,
  /// when a child process ends, and perhaps at other times.
  struct Wait {
    int file = -1, timeoutMs = -1;
  };
  virtual Wait wait() const { return {}; }
  virtual void advance(bool isReadable) = 0;
};

class Server {
public:
  /// Takes over the signals that end a process. Make it before the backend.
  Server();
  ~Server();

  /// Replaces a socket that nobody listens on, and nothing else.
  void listen(const std::string &path);
  /// Serves a client that is already connected. Without `listen`, `run` returns when it has gone.
  void admit(File connection, Backend &backend);
  /// Returns on SIGINT, SIGTERM or SIGHUP.
  void run(Backend &backend);

private:
  bool takeSignals();
  void dismissIfGone(Backend &backend);

  File signals, listener, client;
  std::string socketPath;
  ino_t socketInode = 0;
};

/// Writes a line on standard error.
void trace(const char *line);

/// Throws std::system_error for errno.
[[noreturn]] void throwSystemError(const std::string &action);

/// Zeroed memory of a size that cannot change, so that no client can take it from under a mapping.
File makeSharedMemory(const char *name, size_t bytes);

/// Readies a forked child of the server: it keeps no file but the standard ones and `kept`, takes
/// signals in the usual way, is out of the terminal's reach, and dies with its parent.
void detachChild(std::initializer_list<int> kept);

} // namespace c7x

#endif
