// Ends the program quietly, and with its staging folder removed, when it is told to stop.
#pragma once

#include "driver/Staging.h"

#include <mutex>

namespace ferrule {

/// The program's one staging folder, which is removed at the end of this object or of the program.
class GuardedStaging {
public:
  /// From now on SIGINT, SIGTERM and SIGHUP end the program with status 128 plus their number.
  GuardedStaging();
  ~GuardedStaging();

  /// A signal waits for each of these.
  llvm::Error create(llvm::StringRef destination);
  llvm::Error publish();

  const StagedFolder *operator->() const { return state->staged.get(); }

private:
  struct State {
    void discard();

    std::mutex mutex;
    std::unique_ptr<StagedFolder> staged;
  };
  /// The thread that waits for a signal shares it.
  std::shared_ptr<State> state = std::make_shared<State>();
};

} // namespace ferrule
