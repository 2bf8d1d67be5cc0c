#include "linux/worker.h"

#include "protocol/spinner.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

namespace c7x {
namespace {

/// For the clean-up hooks of a client that has gone, which the next client has to wait for.
constexpr uint32_t kCleanUpMs = 2000;

/// SIGALRM ends this process after `ms`. Zero cancels that.
void setAlarm(uint32_t ms) {
  const itimerval alarm{{0, 0}, {time_t(ms / 1000), suseconds_t(ms % 1000 * 1000)}};
  setitimer(ITIMER_REAL, &alarm, nullptr);
}

class Worker {
public:
  Worker(LinuxPlatform &platform, Ledger &ledger, const File &sessions, const File &wake,
         uint32_t limitMs)
      : service(platform, platform.memory(), ledger.counters), ledger(ledger), sessions(sessions),
        wake(wake), limitMs(limitMs) {}

  [[noreturn]] void run() {
    while (true) {
      while (!checkpoint())
        takeOver();
      if (!client)
        awaitSession();
      else
        serveRequest();
    }
  }

private:
  /// Makes sure that a standby has the present state. False in that standby, once it is woken.
  bool checkpoint() {
    if (standby != 0 && savedRevision == service.revision())
      return true;
    savedRevision = service.revision();
    const pid_t child = fork();
    if (child == 0) {
      service.attach(nullptr);
      client = File();
      buffer = Mapping();
      standby = 0;
      char byte;
      if (read(wake.get(), &byte, 1) != 1)
        _exit(EXIT_SUCCESS);
      return false;
    }
    // Without a standby, the server starts afresh: better that than a state that is out of date.
    ledger.standby = child > 0 ? child : 0;
    if (standby > 0 && kill(standby, SIGKILL) == 0)
      waitpid(standby, nullptr, 0);
    standby = child;
    return true;
  }

  void takeOver() {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // The hooks may be what killed the last worker.
    if (session <= ledger.ended)
      service.endSession(/*runHooks=*/false);
  }

  void awaitSession() {
    File files[kMostPassedFiles];
    uint64_t next;
    if (receiveFiles(sessions, &next, sizeof next, files) != sizeof next)
      _exit(EXIT_SUCCESS);
    if (next != session)
      service.endSession(/*runHooks=*/false);
    session = next;
    buffer = Mapping(files[1], kShared.bytes);
    if (!buffer.get()) {
      shutdown(files[0].get(), SHUT_RDWR);
      return;
    }
    client = std::move(files[0]);
    service.attach(buffer.get());
    if (std::exchange(ledger.isOwed, false) && ledger.session == session)
      sendReply(client, replyToLostRequest());
  }

  Message replyToLostRequest() {
    const int status = ledger.waitStatus;
    char reason[128];
    const bool isLate = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
    if (isLate)
      std::snprintf(reason, sizeof reason, "the module timed out after %u ms, and was stopped",
                    timeLimitMs(ledger.request, limitMs));
    else if (WIFSIGNALED(status))
      std::snprintf(reason, sizeof reason, "the module crashed: %s", strsignal(WTERMSIG(status)));
    else
      std::snprintf(reason, sizeof reason, "the module exited with status %d", WEXITSTATUS(status));
    return service.recover(ledger.request, isLate ? kErrorTimeout : kErrorCall, reason);
  }

  void serveRequest() {
    spinner.await(client.get());
    if (!receiveRequest(client, ledger.request))
      return endSession();
    ledger.session = session;
    // The server notes the end of a session before it looks at the activity, so one sees the other.
    ledger.activity = Activity::Serving;
    Message reply{};
    if (session > ledger.ended) {
      setAlarm(timeLimitMs(ledger.request, limitMs));
      reply = service.handle(ledger.request);
      setAlarm(0);
    }
    Activity expected = Activity::Serving;
    if (!ledger.activity.compare_exchange_strong(expected, Activity::Idle))
      raise(SIGKILL);
    sendReply(client, reply);
  }

  void endSession() {
    setAlarm(kCleanUpMs);
    service.endSession();
    setAlarm(0);
    service.attach(nullptr);
    client = File();
    buffer = Mapping();
  }

  Service service;
  Ledger &ledger;
  const File &sessions, &wake;
  uint32_t limitMs;
  pid_t standby = 0;
  uint32_t savedRevision = 0;
  uint64_t session = 0;
  File client;
  Mapping buffer;
  Spinner spinner;
};

} // namespace

void runWorker(LinuxPlatform &platform, Ledger &ledger, const File &sessions, const File &wake,
               uint32_t limitMs) {
  // A core dump would hold the reply back for seconds.
  const rlimit noCore{0, 0};
  setrlimit(RLIMIT_CORE, &noCore);
  std::make_unique<Worker>(platform, ledger, sessions, wake, limitMs)->run();
  __builtin_unreachable();
}

} // namespace c7x
