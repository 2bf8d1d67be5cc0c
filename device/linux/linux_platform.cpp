#include "linux/linux_platform.h"

#include "linux/emulated_mma.h"
#include "linux/server.h"
#include "loader/elf_format.h"
#include "service/environment.h"

#include <cstdlib>

namespace c7x {

LinuxPlatform::LinuxPlatform(size_t ddrBytes, bool isQuiet) : isQuiet(isQuiet) {
  void *mapped = mmap(nullptr, ddrBytes + kSramBytes + kL2Bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED)
    throwSystemError("cannot reserve the pools");
  auto *start = static_cast<uint8_t *>(mapped);
  pools = {start, ddrBytes, start + ddrBytes, start + ddrBytes + kSramBytes};
}

LinuxPlatform::~LinuxPlatform() { munmap(pools.ddr, pools.ddrBytes + kSramBytes + kL2Bytes); }

// The counters are those that -profile-layers=1 reads, so a profile adds up to a reply's cycles.
#if defined(__x86_64__)
uint16_t LinuxPlatform::machine() const { return kMachineX86; }
uint64_t LinuxPlatform::cycles() { return __builtin_ia32_rdtsc(); }
#elif defined(__aarch64__)
uint16_t LinuxPlatform::machine() const { return kMachineArm; }
uint64_t LinuxPlatform::cycles() {
  uint64_t ticks;
  __asm__ volatile("isb\n mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
}
#else
#error "the loader relocates only for x86-64 and AArch64"
#endif

uint32_t LinuxPlatform::uptimeMs() {
  return uint32_t((std::chrono::steady_clock::now() - boot) / std::chrono::milliseconds(1));
}

void LinuxPlatform::trace(const char *line) {
  if (!isQuiet)
    c7x::trace(line);
}

void LinuxPlatform::abortModule() { std::abort(); }

size_t LinuxPlatform::pageBytes() const { return size_t(sysconf(_SC_PAGESIZE)); }

bool LinuxPlatform::protect(uint8_t *start, size_t bytes, uint32_t flags) {
  const bool isCode = (flags & elf::kExecute) != 0, isData = (flags & elf::kWrite) != 0;
  if (isCode)
    __builtin___clear_cache(reinterpret_cast<char *>(start),
                            reinterpret_cast<char *>(start + bytes));
  return mprotect(start, bytes, PROT_READ | (isCode ? PROT_EXEC : 0) | (isData ? PROT_WRITE : 0)) ==
         0;
}

void LinuxPlatform::discard(uint8_t *start, size_t bytes) { madvise(start, bytes, MADV_DONTNEED); }

const void *LinuxPlatform::findExport(const char *name) const {
  return ferrule_find_emulated(name);
}

int LinuxPlatform::call(EntryPoint entry, Any *inputs, int count, Any *constants, Any *output) {
  const int returned = entry(inputs, count, constants, output);
  char *log = ferrule_emulator_log();
  if (*log != 0)
    printAsModule(log);
  *log = 0;
  return returned;
}

} // namespace c7x
