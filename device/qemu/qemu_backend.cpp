#include "qemu/qemu_backend.h"

#include "service/console.h"

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <stdexcept>
#include <sys/wait.h>
#include <vector>

namespace c7x {
namespace {

constexpr char kProgram[] = "qemu-system-aarch64";
constexpr char kRebooted[] = "the firmware stopped, and was started again with nothing loaded";
constexpr int kBootMs = 30000;
/// A firmware that ignores kStop for this long is taken for dead.
constexpr int kStopMs = 5000;
/// For the clean-up hooks of a client that has gone.
constexpr int kCleanUpMs = 2000;

std::string sharedRam(const char *id, const File &file, uint64_t bytes) {
  return std::string("memory-backend-file,share=on,id=") + id + ",size=" + std::to_string(bytes) +
         ",mem-path=/proc/self/fd/" + std::to_string(file.get());
}

} // namespace

QemuBackend::QemuBackend(std::string firmware, uint32_t limitMs, bool isQuiet)
    : firmware(std::move(firmware)), limitMs(limitMs), isQuiet(isQuiet),
      buffer(makeSharedMemory("ferrule-shared", kShared.bytes)),
      mailboxFile(makeSharedMemory("ferrule-mailbox", board::kMailboxBytes)),
      bufferMemory(buffer, kShared.bytes), mailboxMemory(mailboxFile, board::kMailboxBytes),
      mailbox(reinterpret_cast<board::Mailbox *>(mailboxMemory.get())) {
  if (!mailbox || !bufferMemory.get())
    throwSystemError("cannot map the firmware's memory");
  if (access(this->firmware.c_str(), R_OK) != 0)
    throwSystemError("cannot read the firmware " + this->firmware);
  boot();
}

QemuBackend::~QemuBackend() { powerOff(); }

void QemuBackend::boot() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    throwSystemError("cannot make a socket");
  doorbell = File(ends[0]);
  File serial(ends[1]);
  const uint64_t ramBytes = board::kPrivateBytes + board::kMailboxBytes + kShared.bytes;
  // QEMU lays NUMA nodes end to end, which lets each part of RAM have a backing of its own.
  // clang-format off
  std::vector<std::string> words{
      kProgram, "-nodefaults", "-no-user-config", "-display", "none", "-nic", "none",
      "-machine", "virt,gic-version=2", "-cpu", "max", "-m", std::to_string(ramBytes / kMiB),
      "-object", "memory-backend-ram,id=private,size=" + std::to_string(board::kPrivateBytes),
      "-object", sharedRam("mailbox", mailboxFile, board::kMailboxBytes),
      "-object", sharedRam("shared", buffer, kShared.bytes),
      "-numa", "node,memdev=private", "-numa", "node,memdev=mailbox", "-numa", "node,memdev=shared",
      "-chardev", "socket,id=doorbell,fd=" + std::to_string(serial.get()),
      "-serial", "chardev:doorbell", "-kernel", firmware};
  // clang-format on
  std::vector<char *> arguments(words.size() + 1);
  std::transform(words.begin(), words.end(), arguments.begin(),
                 [](std::string &word) { return &word[0]; });

  qemu = fork();
  if (qemu < 0)
    throwSystemError("cannot start QEMU");
  if (qemu == 0) {
    detachChild({mailboxFile.get(), buffer.get(), serial.get()});
    execvp(kProgram, arguments.data());
    dprintf(STDERR_FILENO,
            "ferrule-service: cannot run %s (Debian has it in qemu-system-arm): %s\n", kProgram,
            std::strerror(errno));
    _exit(EXIT_FAILURE);
  }
  serial = File();
  if (!awaitDone(kBootMs)) {
    powerOff();
    throw std::runtime_error("the firmware " + firmware + " did not boot");
  }
}

void QemuBackend::powerOff() {
  if (qemu > 0 && kill(qemu, SIGKILL) == 0)
    waitpid(qemu, nullptr, 0);
  qemu = 0;
}

void QemuBackend::report(const char *line) const {
  if (!isQuiet)
    trace(line);
}

/// If QEMU has gone, the wait for an answer finds out.
void QemuBackend::ring(board::Bell bell) { send(doorbell.get(), &bell, 1, MSG_NOSIGNAL); }

bool QemuBackend::awaitDone(int timeoutMs) {
  pollfd event{doorbell.get(), POLLIN, 0};
  uint8_t bell = 0;
  if (poll(&event, 1, timeoutMs) <= 0 || read(doorbell.get(), &bell, 1) != 1)
    return false;
  const size_t bytes = std::min<size_t>(mailbox->traceBytes, sizeof mailbox->trace);
  const std::string lines(mailbox->trace, bytes);
  for (size_t start = 0; start < bytes; start += std::strlen(&lines[start]) + 1)
    report(&lines[start]);
  mailbox->traceBytes = 0;
  return bell == board::kDone;
}

bool QemuBackend::stopAndAwait(const char *reason) {
  std::snprintf(mailbox->stopReason, sizeof mailbox->stopReason, "%s", reason);
  ring(board::kStop);
  return awaitDone(kStopMs);
}

const File &QemuBackend::prepareBuffer() {
  fallocate(buffer.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kShared.bytes);
  return buffer;
}

void QemuBackend::endSession() {
  client = nullptr;
  const bool isFree =
      !isServing ||
      stopAndAwait("the client went away in the middle of a request, which was stopped");
  isServing = false;
  if (isFree)
    ring(board::kEndSession);
  if (!isFree || (!awaitDone(kCleanUpMs) && !stopAndAwait("")))
    reboot();
}

Backend::Wait QemuBackend::wait() const {
  if (!isServing)
    return {client ? client->get() : -1, -1};
  if (timeLimitMs(request, limitMs) == 0)
    return {doorbell.get(), -1};
  const int64_t leftMs = (deadline - Clock::now()) / std::chrono::milliseconds(1) + 1;
  return {doorbell.get(), int(std::min<int64_t>(std::max<int64_t>(leftMs, 0), INT_MAX))};
}

void QemuBackend::advance(bool isReadable) {
  if (!isServing) {
    if (waitpid(qemu, nullptr, WNOHANG) == qemu) {
      qemu = 0;
      reboot();
    }
    if (isReadable)
      beginRequest();
    return;
  }
  const uint32_t allowedMs = timeLimitMs(request, limitMs);
  if (isReadable) {
    finishRequest(awaitDone(0));
  } else if (allowedMs != 0 && Clock::now() >= deadline) {
    const std::string reason =
        "the module timed out after " + std::to_string(allowedMs) + " ms, and was stopped";
    finishRequest(stopAndAwait(reason.c_str()));
  }
}

void QemuBackend::beginRequest() {
  if (!receiveRequest(*client, request) || request.size < sizeof(Header))
    return;
  mailbox->request = request;
  deadline = Clock::now() + std::chrono::milliseconds(timeLimitMs(request, limitMs));
  isServing = true;
  ring(board::kRequest);
}

void QemuBackend::finishRequest(bool isAnswered) {
  isServing = false;
  Message reply = mailbox->reply;
  if (!isAnswered || reply.size > kMessageBytes) {
    reboot();
    Console console(bufferMemory.get());
    console.writeLine(kRebooted);
    reply = emptyReply(request.header, kErrorCall);
    reply.size = std::max(reply.size, sizeof(Header));
    if (isInference(request.header.type))
      reply.inferred.printfBytes = console.size();
  }
  // This process must not wait for a client that reads no replies.
  if (!sendReply(*client, reply, MSG_DONTWAIT))
    shutdown(client->get(), SHUT_RDWR);
}

void QemuBackend::reboot() {
  report(kRebooted);
  powerOff();
  boot();
}

} // namespace c7x
