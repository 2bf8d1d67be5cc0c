// The platform under the service core in a Linux process.
#ifndef FERRULE_DEVICE_LINUX_PLATFORM_H
#define FERRULE_DEVICE_LINUX_PLATFORM_H

#include "service/platform.h"

#include <chrono>

namespace c7x {

class LinuxPlatform final : public Platform {
public:
  /// A quiet platform drops its trace.
  LinuxPlatform(size_t ddrBytes, bool isQuiet);
  LinuxPlatform(const LinuxPlatform &) = delete;
  ~LinuxPlatform();

  /// Pages are taken from the system only when they are first used.
  const Memory &memory() const { return pools; }

  uint16_t machine() const override;
  uint64_t cycles() override;
  uint32_t uptimeMs() override;
  void trace(const char *line) override;
  void abortModule() override;
  size_t pageBytes() const override;
  bool protect(uint8_t *start, size_t bytes, uint32_t flags) override;
  void discard(uint8_t *start, size_t bytes) override;
  const void *findExport(const char *name) const override;

  using Platform::call;
  int call(EntryPoint entry, Any *inputs, int count, Any *constants, Any *output) override;

private:
  Memory pools;
  bool isQuiet;
  std::chrono::steady_clock::time_point boot = std::chrono::steady_clock::now();
};

} // namespace c7x

#endif
