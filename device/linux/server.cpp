#include "linux/server.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <dirent.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <system_error>

namespace c7x {
namespace {

constexpr int kBacklog = 64;

bool bindPrivately(const File &socket, const std::string &path) {
  sockaddr_un address;
  if (!socketAddress(path, address))
    return false;
  const mode_t mask = umask(0177);
  const int result = bind(socket.get(), reinterpret_cast<sockaddr *>(&address), sizeof address);
  umask(mask);
  return result == 0 && ::listen(socket.get(), kBacklog) == 0;
}

void removeStaleSocket(const std::string &path) {
  struct stat file;
  if (lstat(path.c_str(), &file) != 0)
    return;
  if (!S_ISSOCK(file.st_mode))
    throw std::runtime_error(path + " exists, and is not a socket");
  if (connectTo(path) || errno != ECONNREFUSED)
    throw std::runtime_error("another service is listening on " + path);
  unlink(path.c_str());
}

bool isOwnUser(const File &connection) {
  ucred peer;
  socklen_t bytes = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &bytes) == 0 &&
         peer.uid == geteuid();
}

} // namespace

void trace(const char *line) {
  size_t length = std::strlen(line);
  length -= length != 0 && line[length - 1] == '\n';
  dprintf(STDERR_FILENO, "ferrule-service: %.*s\n", int(length), line);
}

void throwSystemError(const std::string &action) {
  throw std::system_error(errno, std::generic_category(), action);
}

File makeSharedMemory(const char *name, size_t bytes) {
  File memory(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ftruncate(memory.get(), off_t(bytes)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    throwSystemError("cannot make shared memory");
  return memory;
}

void detachChild(std::initializer_list<int> kept) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setsid();
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  DIR *folder = opendir("/proc/self/fd");
  while (const dirent *entry = folder ? readdir(folder) : nullptr) {
    const int file = int(std::strtol(entry->d_name, nullptr, 10));
    if (std::count(kept.begin(), kept.end(), file) != 0)
      fcntl(file, F_SETFD, 0);
    else if (file > STDERR_FILENO && file != dirfd(folder))
      close(file);
  }
  if (folder)
    closedir(folder);
}

Server::Server() {
  // Whoever started this may have left either ignored, and the watch on modules needs both.
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGALRM, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t taken;
  sigemptyset(&taken);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) {
    struct sigaction action;
    // Under nohup a hang-up stays ignored.
    if (number != SIGHUP ||
        (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN))
      sigaddset(&taken, number);
  }
  sigprocmask(SIG_BLOCK, &taken, nullptr);
  signals = File(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals)
    throwSystemError("cannot watch for signals");
}

Server::~Server() {
  struct stat file;
  if (lstat(socketPath.c_str(), &file) == 0 && file.st_ino == socketInode)
    unlink(socketPath.c_str());
}

void Server::listen(const std::string &path) {
  removeStaleSocket(path);
  listener = File(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  // It takes its name once it listens, so whoever waits for the file can connect at once.
  const std::string draft = path + "." + std::to_string(getpid());
  bool isBound = false;
  if (draft.size() >= sizeof(sockaddr_un::sun_path)) {
    isBound = bindPrivately(listener, path);
  } else if (bindPrivately(listener, draft)) {
    isBound = link(draft.c_str(), path.c_str()) == 0;
    unlink(draft.c_str());
  }
  struct stat file;
  if (!isBound || lstat(path.c_str(), &file) != 0)
    throwSystemError("cannot listen on " + path);
  socketPath = path;
  socketInode = file.st_ino;
}

void Server::admit(File connection, Backend &backend) {
  Greeting greeting{{kReplyBit, 0, sizeof greeting, kSuccess}, backend.machine(), {}};
  std::snprintf(greeting.platform, sizeof greeting.platform, "%s", backend.platform());
  const bool isOwn = isOwnUser(connection);
  if (!isOwn || client) {
    greeting.header.status = isOwn ? kErrorBusy : kErrorGeneric;
    sendFiles(connection, &greeting, sizeof greeting, {});
    return;
  }
  client = std::move(connection);
  sendFiles(client, &greeting, sizeof greeting, {backend.prepareBuffer().get()});
  backend.beginSession(client);
}

/// False if one of them asks the service to stop.
bool Server::takeSignals() {
  signalfd_siginfo signal;
  while (read(signals.get(), &signal, sizeof signal) == sizeof signal)
    if (signal.ssi_signo != SIGCHLD)
      return false;
  return true;
}

void Server::dismissIfGone(Backend &backend) {
  pollfd hangUp{client.get(), 0, 0};
  if (!client || poll(&hangUp, 1, 0) <= 0)
    return;
  backend.endSession();
  client = File();
}

void Server::run(Backend &backend) {
  while (listener || client) {
    const Backend::Wait wait = backend.wait();
    pollfd events[] = {{wait.file, POLLIN, 0},
                       {signals.get(), POLLIN, 0},
                       {listener.get(), POLLIN, 0},
                       {client.get(), 0, 0}};
    if (poll(events, 4, wait.timeoutMs) < 0 && errno != EINTR)
      throwSystemError("cannot wait for clients");
    if (!takeSignals())
      return;
    backend.advance(events[0].revents != 0);

    // A client that closed before this one connected must not make the service seem busy.
    File connection(listener ? accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC) : -1);
    dismissIfGone(backend);
    if (connection)
      admit(std::move(connection), backend);
  }
}

} // namespace c7x
