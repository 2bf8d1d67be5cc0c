// Turns a crash of the compiler into an error, so that it can be reported with a reproducer.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace ferrule {

/// Runs `work`. If a signal such as SIGSEGV or SIGABRT stops it on this thread, returns the
/// signal's description. No destructor inside `work` has then run, and the caller must abandon
/// whatever it was changing. Exceptions pass through.
std::optional<std::string> crashOf(const std::function<void()> &work);

/// While it lives, a crash on this thread ends the process as usual. An interpreter's frames cannot
/// be jumped over.
class UnguardedScope {
public:
  UnguardedScope();
  ~UnguardedScope();
  UnguardedScope(const UnguardedScope &) = delete;
  UnguardedScope &operator=(const UnguardedScope &) = delete;

private:
  void *outer;
};

} // namespace ferrule
