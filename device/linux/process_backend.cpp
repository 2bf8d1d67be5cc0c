#include "linux/process_backend.h"

#include "linux/worker.h"

#include <cerrno>
#include <csignal>
#include <new>
#include <sys/prctl.h>
#include <sys/wait.h>

namespace c7x {
namespace {

void makeSocketPair(File &one, File &other) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
    throwSystemError("cannot make a socket");
  one = File(ends[0]);
  other = File(ends[1]);
}

} // namespace

ProcessBackend::ProcessBackend(size_t ddrBytes, uint32_t limitMs, bool isQuiet)
    : host(ddrBytes, isQuiet), limitMs(limitMs),
      ledgerMemory(makeSharedMemory("ferrule-ledger", sizeof(Ledger)), sizeof(Ledger)) {
  // A standby becomes this process's child when its worker dies. QEMU's user mode may not know the
  // request. Unless its launcher has made it, a worker that dies then takes its modules with it.
  if (!ledgerMemory.get() || (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 && errno != EINVAL))
    throwSystemError("cannot watch a worker");
  ledger = new (ledgerMemory.get()) Ledger();
  makeSocketPair(sessions, workerSessions);
  makeSocketPair(wake, workerWake);
  startWorker();
}

ProcessBackend::~ProcessBackend() {
  // An idle worker ends by itself, after the hooks of what its last client left loaded.
  if (client && worker > 0)
    kill(worker, SIGKILL);
  sessions = File();
  wake = File();
  while (::wait(nullptr) > 0)
    continue;
}

void ProcessBackend::startWorker() {
  worker = fork();
  if (worker < 0)
    throwSystemError("cannot start a worker");
  if (worker == 0) {
    detachChild({workerSessions.get(), workerWake.get()});
    runWorker(host, *ledger, workerSessions, workerWake, limitMs);
  }
}

const File &ProcessBackend::prepareBuffer() {
  buffer = makeSharedMemory("ferrule-shared", kShared.bytes);
  return buffer;
}

void ProcessBackend::beginSession(const File &connection) {
  client = &connection;
  ++session;
  offerSession();
}

/// Takes back any offer that is still unread: it is for a client that has gone, or for this one.
void ProcessBackend::offerSession() {
  uint64_t unread;
  File files[kMostPassedFiles];
  while (receiveFiles(workerSessions, &unread, sizeof unread, files, MSG_DONTWAIT) > 0)
    continue;
  if (client && !sendFiles(sessions, &session, sizeof session, {client->get(), buffer.get()}))
    throwSystemError("cannot reach the worker");
}

void ProcessBackend::endSession() {
  client = nullptr;
  buffer = File();
  ledger->ended = session;
  Activity expected = Activity::Serving;
  if (ledger->activity.compare_exchange_strong(expected, Activity::Doomed)) {
    host.trace("the client went away in the middle of a request, which was stopped");
    kill(worker, SIGKILL);
  }
}

void ProcessBackend::advance(bool /*isReadable*/) {
  int status;
  for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;)
    if (child == worker)
      replaceWorker(status);
}

void ProcessBackend::replaceWorker(int waitStatus) {
  if (ledger->activity.exchange(Activity::Idle) == Activity::Serving) {
    ledger->isOwed = true;
    ledger->waitStatus = waitStatus;
  }
  offerSession();
  worker = ledger->standby.exchange(0);
  if (worker > 0 && waitpid(worker, nullptr, WNOHANG) == 0 && write(wake.get(), "", 1) == 1)
    return;
  host.trace("the worker and its standby are lost, and with them all that was loaded");
  startWorker();
}

} // namespace c7x
