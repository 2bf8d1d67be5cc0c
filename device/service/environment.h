// What a module can reach while it runs: the export table, and the state behind it.
#ifndef FERRULE_DEVICE_ENVIRONMENT_H
#define FERRULE_DEVICE_ENVIRONMENT_H

#include "loader/image.h"
#include "service/console.h"
#include "service/platform.h"
#include "service/pool.h"

namespace c7x {

/// The owner of workspace, which lasts for one call at most.
constexpr Pool::Owner kCallOwner = 0;

class Environment final : public Exports {
public:
  Environment(Platform &platform, const Memory &memory)
      : platform(platform), ddr(memory.ddr, memory.ddrBytes), sram(memory.sram, kSramBytes),
        l2(memory.l2) {}

  const void *find(const char *name) const override;

  /// Directs the exports here, for a module whose malloc draws on the account of `heap`.
  void enter(Pool::Owner heap);
  void releaseWorkspace();

  Platform &platform;
  Pool ddr, sram;
  uint8_t *l2;
  Console console;
  Pool::Owner heapOwner = kCallOwner;
  /// The last allocation from DDR that failed since `enter`, if `requested` is not 0.
  Shortage shortage{};
};

/// Adds to the output of the module that is running. It is for a platform's own exports.
void printAsModule(const char *text);

} // namespace c7x

#endif
