// LLVM's CrashRecoveryContext cannot be suspended, and does not survive a stack overflow.
#include "driver/CrashGuard.h"

#include "analysis/Decisions.h"

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <mutex>
#include <sys/wait.h>
#include <unistd.h>

namespace ferrule {
namespace {

constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
constexpr size_t kHandlerStackBytes = size_t{1} << 16;
constexpr unsigned kProbeSeconds = 5;

/// The `sigjmp_buf` of the innermost guard.
thread_local void *landing = nullptr;
std::array<struct sigaction, NSIG> previousActions;

/// After a crash inside the allocator its lock is held, and going on would hang. A child finds out.
bool canAllocate() {
  pid_t child = _Fork();
  if (child == 0) {
    alarm(kProbeSeconds);
    void *volatile memory = malloc(kHandlerStackBytes);
    _exit(memory ? 0 : 1);
  }
  int status = 0;
  return child < 0 || waitpid(child, &status, 0) < 0 || status == 0;
}

void onSignal(int number) {
  if (void *target = std::exchange(landing, nullptr); target && canAllocate())
    siglongjmp(*static_cast<sigjmp_buf *>(target), number);
  sigaction(number, &previousActions[number], nullptr);
  raise(number);
}

/// The process has our handlers only while some thread is guarded.
class Handlers {
public:
  Handlers() {
    stack_t current{};
    if (sigaltstack(nullptr, &current) == 0 && (current.ss_flags & SS_DISABLE)) {
      stack = std::make_unique_for_overwrite<char[]>(kHandlerStackBytes);
      stack_t ours{.ss_sp = stack.get(), .ss_size = kHandlerStackBytes};
      sigaltstack(&ours, nullptr);
    }
    std::scoped_lock lock(mutex);
    if (users++ > 0)
      return;
    struct sigaction action{};
    action.sa_handler = onSignal;
    action.sa_flags = SA_ONSTACK;
    for (int number : kSignals)
      sigaction(number, &action, &previousActions[number]);
  }

  ~Handlers() {
    if (stack) {
      stack_t none{.ss_flags = SS_DISABLE};
      sigaltstack(&none, nullptr);
    }
    std::scoped_lock lock(mutex);
    if (--users == 0)
      for (int number : kSignals)
        sigaction(number, &previousActions[number], nullptr);
  }

private:
  static inline std::mutex mutex;
  static inline int users = 0;
  std::unique_ptr<char[]> stack;
};

} // namespace

std::optional<std::string> crashOf(const std::function<void()> &work) {
  Handlers handlers;
  // Both put back, as they end, what an abandoned frame has left in a thread's variables.
  UnguardedScope restoresLanding;
  DecisionListener restoresListener;
  sigjmp_buf here;
  if (int number = sigsetjmp(here, /*savemask=*/1))
    return strsignal(number);
  landing = &here;
  work();
  return std::nullopt;
}

UnguardedScope::UnguardedScope() : outer(std::exchange(landing, nullptr)) {}
UnguardedScope::~UnguardedScope() { landing = outer; }

} // namespace ferrule
