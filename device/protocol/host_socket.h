// How a Linux host stands in for rpmsg: a SOCK_SEQPACKET Unix socket with one message in each
// packet, after a greeting from the service that carries the shared buffer's descriptor.
#ifndef FERRULE_DEVICE_HOST_SOCKET_H
#define FERRULE_DEVICE_HOST_SOCKET_H

#include "protocol/protocol.h"

#include <cerrno>
#include <cstring>
#include <initializer_list>
#include <poll.h>
#include <string>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <utility>

namespace c7x {

constexpr char kSocketVariable[] = "C7X_COMPUTE_SOCKET";

/// A refusal has a status of kErrorBusy, or kErrorGeneric for another user, and no descriptor.
struct Greeting {
  Header header;
  uint32_t machine;
  char platform[12];
};

/// Owns a file descriptor.
class File {
public:
  explicit File(int descriptor = -1) : descriptor(descriptor) {}
  File(File &&other) noexcept : descriptor(std::exchange(other.descriptor, -1)) {}
  File &operator=(File &&other) noexcept {
    std::swap(descriptor, other.descriptor);
    return *this;
  }
  ~File() {
    if (descriptor >= 0)
      close(descriptor);
  }

  int get() const { return descriptor; }
  explicit operator bool() const { return descriptor >= 0; }

private:
  int descriptor;
};

/// Owns a shared, writable mapping, which is null if it could not be made.
class Mapping {
public:
  Mapping() = default;
  Mapping(const File &file, size_t bytes) : bytes(bytes) {
    void *mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    start = mapped == MAP_FAILED ? nullptr : static_cast<uint8_t *>(mapped);
  }
  Mapping(Mapping &&other) noexcept { *this = std::move(other); }
  Mapping &operator=(Mapping &&other) noexcept {
    std::swap(start, other.start);
    std::swap(bytes, other.bytes);
    return *this;
  }
  ~Mapping() {
    if (start)
      munmap(start, bytes);
  }

  uint8_t *get() const { return start; }

private:
  uint8_t *start = nullptr;
  size_t bytes = 0;
};

/// False, with errno set, if the path is empty or too long.
inline bool socketAddress(const std::string &path, sockaddr_un &address) {
  address = {};
  address.sun_family = AF_UNIX;
  errno = path.empty() ? ENOENT : ENAMETOOLONG;
  return !path.empty() &&
         path.copy(address.sun_path, sizeof address.sun_path) < sizeof address.sun_path;
}

/// No file, with errno set, on failure.
inline File connectTo(const std::string &path) {
  File socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  sockaddr_un address;
  if (socket && socketAddress(path, address) &&
      connect(socket.get(), reinterpret_cast<sockaddr *>(&address), sizeof address) == 0)
    return socket;
  return File();
}

constexpr size_t kMostPassedFiles = 2;

inline bool sendFiles(const File &socket, const void *data, size_t bytes,
                      std::initializer_list<int> files) {
  alignas(cmsghdr) char control[CMSG_SPACE(kMostPassedFiles * sizeof(int))] = {};
  iovec content{const_cast<void *>(data), bytes};
  msghdr packet{};
  packet.msg_iov = &content;
  packet.msg_iovlen = 1;
  if (files.size() != 0) {
    packet.msg_control = control;
    packet.msg_controllen = CMSG_SPACE(files.size() * sizeof(int));
    cmsghdr *rights = CMSG_FIRSTHDR(&packet);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(files.size() * sizeof(int));
    std::memcpy(CMSG_DATA(rights), files.begin(), files.size() * sizeof(int));
  }
  return sendmsg(socket.get(), &packet, MSG_NOSIGNAL) == ssize_t(bytes);
}

/// Returns what recvmsg does.
inline ssize_t receiveFiles(const File &socket, void *data, size_t bytes,
                            File (&files)[kMostPassedFiles], int flags = 0) {
  alignas(cmsghdr) char control[CMSG_SPACE(kMostPassedFiles * sizeof(int))];
  iovec content{data, bytes};
  msghdr packet{};
  packet.msg_iov = &content;
  packet.msg_iovlen = 1;
  packet.msg_control = control;
  packet.msg_controllen = sizeof control;
  const ssize_t received = recvmsg(socket.get(), &packet, flags | MSG_CMSG_CLOEXEC);
  const cmsghdr *rights = received >= 0 ? CMSG_FIRSTHDR(&packet) : nullptr;
  if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    int passed[kMostPassedFiles] = {-1, -1};
    std::memcpy(passed, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    for (size_t i = 0; i < kMostPassedFiles; ++i)
      files[i] = File(passed[i]);
  }
  return received;
}

/// Waits for a request. False when the client will send no more, and then the socket is shut down.
inline bool receiveRequest(const File &client, Message &request) {
  ssize_t size;
  do
    size = recv(client.get(), request.bytes, kMessageBytes, MSG_TRUNC);
  while (size < 0 && errno == EINTR);
  // The end reads just as an empty packet does.
  pollfd end{client.get(), POLLRDHUP, 0};
  if (size < 0 || (size == 0 && poll(&end, 1, 0) != 0)) {
    shutdown(client.get(), SHUT_RDWR);
    return false;
  }
  request.size = size_t(size);
  return true;
}

inline bool sendReply(const File &client, const Message &reply, int flags = 0) {
  return reply.size == 0 || send(client.get(), reply.bytes, reply.size, flags | MSG_NOSIGNAL) > 0;
}

} // namespace c7x

#endif
