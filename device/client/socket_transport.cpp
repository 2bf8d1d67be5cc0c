#include "client/board.h"
#include "client/installation.h"
#include "client/transport.h"

#include <csignal>
#include <cstdlib>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

namespace c7x {
namespace {

constexpr char kProgram[] = "ferrule-service";
constexpr int kGreetingMs = 60000;
constexpr int kExitPollUs = 500, kExitPolls = 10000;

class SocketTransport final : public Transport {
public:
  ~SocketTransport() override {
    if (owner != getpid())
      return;
    // A forked process may hold the socket too, so closing it would not be enough.
    shutdown(messages.get(), SHUT_RDWR);
    for (int polls = 0; service > 0 && waitpid(service, nullptr, WNOHANG) == 0; ++polls) {
      if (polls == kExitPolls)
        kill(service, SIGKILL);
      usleep(kExitPollUs);
    }
  }

  bool send(const Message &request) override {
    return ::send(messages.get(), request.bytes, request.size, MSG_NOSIGNAL) > 0;
  }

  /// Returns the service's platform.
  std::string receiveGreeting(const std::string &subject) {
    pollfd event{messages.get(), POLLIN, 0};
    while (poll(&event, 1, kGreetingMs) < 0 && errno == EINTR)
      continue;
    Greeting greeting{};
    File files[kMostPassedFiles];
    const ssize_t size = receiveFiles(messages, &greeting, sizeof greeting, files, MSG_DONTWAIT);
    if (size <= 0)
      throw Error(kErrorGeneric, subject + " does not answer");
    if (greeting.header.status == kErrorBusy)
      throw Error(kErrorBusy, subject + " is busy with another client");
    if (greeting.header.status == kErrorGeneric)
      throw Error(kErrorGeneric, subject + " admits only the user who started it");
    if (lseek(files[0].get(), 0, SEEK_END) >= off_t(kShared.bytes))
      buffer = Mapping(files[0], kShared.bytes);
    if (!buffer.get())
      throw Error(kErrorGeneric, subject + " sent no shared buffer that can be mapped");
    machine = uint16_t(greeting.machine);
    return {greeting.platform, strnlen(greeting.platform, sizeof greeting.platform)};
  }

  pid_t service = 0;

private:
  pid_t owner = getpid();
};

/// In a process group of its own, so that Ctrl-C at a prompt does not take the service away. It
/// has no time limit but its client's.
pid_t spawnService(const File &connection) {
  constexpr int kInherited = 3;
  std::string program = findInstalled(std::string("bin/") + kProgram);
  if (program.empty())
    program = kProgram;
  const char *arguments[] = {kProgram, "--quiet", "--timeout=0", "--connection=3", nullptr};

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, connection.get(), kInherited);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t service = 0;
  const int error = posix_spawnp(&service, program.c_str(), &actions, &attributes,
                                 const_cast<char **>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw Error(kErrorGeneric, "cannot start " + program + ": " + std::strerror(error) +
                                   "; put it on the path, or set " + kSocketVariable);
  return service;
}

} // namespace

std::unique_ptr<Transport> connectToSocket(const std::string &path) {
  auto transport = std::make_unique<SocketTransport>();
  transport->messages = connectTo(path);
  if (!transport->messages) {
    const int error = errno;
    const std::string fix = error == EACCES ? "a service admits only the user who started it"
                                            : "start `ferrule-service --socket " + path +
                                                  "`, or unset " + kSocketVariable;
    throw Error(kErrorGeneric,
                "cannot connect to " + path + ": " + std::strerror(error) + "; " + fix);
  }
  const std::string platform = transport->receiveGreeting("the service at " + path);
  transport->description = "socket (" + path + ", " + platform + ")";
  return transport;
}

std::unique_ptr<Transport> startPrivateService() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
    throw Error(kErrorGeneric, std::string("cannot make a socket: ") + std::strerror(errno));
  auto transport = std::make_unique<SocketTransport>();
  transport->kind = Transport::Kind::Private;
  transport->messages = File(ends[0]);
  transport->service = spawnService(File(ends[1]));
  transport->description = "private (" + transport->receiveGreeting(kProgram) + ")";
  return transport;
}

Transport::Kind chooseTransport() {
  const char *path = std::getenv(kSocketVariable);
  if (path && *path != 0)
    return Transport::Kind::Socket;
  return Board().isPresent() ? Transport::Kind::Rpmsg : Transport::Kind::Private;
}

std::unique_ptr<Transport> connect() {
  switch (chooseTransport()) {
  case Transport::Kind::Socket:
    return connectToSocket(std::getenv(kSocketVariable));
  case Transport::Kind::Rpmsg:
    return connectToBoard();
  default:
    return startPrivateService();
  }
}

} // namespace c7x
