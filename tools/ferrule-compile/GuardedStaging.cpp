#include "GuardedStaging.h"

#include "driver/Environment.h"

#include <csignal>
#include <thread>
#include <unistd.h>

namespace ferrule {

GuardedStaging::GuardedStaging() {
  sigset_t signals;
  sigemptyset(&signals);
  // A signal that the caller ignores, as nohup does, stays ignored.
  for (int number : {SIGINT, SIGTERM, SIGHUP})
    if (struct sigaction action{};
        sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, state = state] {
    int number = 0;
    sigwait(&signals, &number);
    std::scoped_lock lock(state->mutex);
    state->discard();
    _exit(128 + number);
  }).detach();
}

GuardedStaging::~GuardedStaging() {
  std::scoped_lock lock(state->mutex);
  state->discard();
  state->staged.reset();
}

llvm::Error GuardedStaging::create(llvm::StringRef destination) {
  std::scoped_lock lock(state->mutex);
  return StagedFolder::create(destination).moveInto(state->staged);
}

llvm::Error GuardedStaging::publish() {
  std::scoped_lock lock(state->mutex);
  return state->staged->publish();
}

void GuardedStaging::State::discard() {
  if (!staged)
    return;
  if (keepsTemporaries()) {
    llvm::errs() << "kept " << staged->holder.string() << "\n";
    return;
  }
  // After a signal, the compile may still be adding files.
  std::error_code error;
  do
    std::filesystem::remove_all(staged->holder, error);
  while (error == std::errc::directory_not_empty);
}

} // namespace ferrule
