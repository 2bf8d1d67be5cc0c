// What the service needs from the machine under it. docs/porting.md has the whole list.
#ifndef FERRULE_DEVICE_PLATFORM_H
#define FERRULE_DEVICE_PLATFORM_H

#include "protocol/module_abi.h"
#include "protocol/protocol.h"

namespace c7x {

constexpr size_t kDdrBytes = 352 * kMiB, kSramBytes = 128 * kKiB, kL2Bytes = 0x140000;

/// The memory that a platform sets aside, each part aligned to 128 bytes. Modules run from `ddr`.
struct Memory {
  uint8_t *ddr;
  size_t ddrBytes;
  uint8_t *sram; // kSramBytes
  uint8_t *l2;   // kL2Bytes
};

class Platform {
public:
  virtual uint16_t machine() const = 0;
  /// A counter that never goes back. Replies give its steps as cycles.
  virtual uint64_t cycles() = 0;
  virtual uint32_t uptimeMs() = 0;
  /// Writes a line where an operator can see it.
  virtual void trace(const char *line) = 0;
  /// A module called abort(). Treat it as a crash, and do not return.
  virtual void abortModule() = 0;

  /// The unit of `protect`, a power of two.
  virtual size_t pageBytes() const { return 1; }
  /// Gives pages the access of elf::SegmentFlag. With kExecute it also makes newly written code
  /// visible to the processor.
  virtual bool protect(uint8_t *start, size_t bytes, uint32_t flags) = 0;
  /// Says that the content of writable pages is no longer needed.
  virtual void discard(uint8_t * /*start*/, size_t /*bytes*/) {}
  /// Exports beyond the service's own, such as an accelerator's kernels.
  virtual const void *findExport(const char * /*name*/) const { return nullptr; }

  /// All of a module's code runs inside these two.
  virtual int call(EntryPoint entry, Any *inputs, int count, Any *constants, Any *output) {
    return entry(inputs, count, constants, output);
  }
  virtual void call(Hook hook) { hook(); }
  /// Brackets each change that a module makes to a pool, which must not be stopped half done.
  virtual void setStoppable(bool /*isStoppable*/) {}

protected:
  ~Platform() = default;
};

} // namespace c7x

#endif
