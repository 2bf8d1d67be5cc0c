// The printf region: a module's output, and the service's reason for an error.
#ifndef FERRULE_DEVICE_CONSOLE_H
#define FERRULE_DEVICE_CONSOLE_H

#include "protocol/protocol.h"

#include <string.h>

namespace c7x {

/// The count lives in the region itself, so the text outlasts a crash. A client can write there
/// too, and so it is never trusted.
class Console {
public:
  /// With a null buffer, text is dropped.
  explicit Console(uint8_t *shared = nullptr)
      : region(shared ? shared + sharedOffset(kPrintf.address) : nullptr) {}

  void clear() { setSize(0); }

  uint32_t size() const {
    PrintfHeader header{};
    if (region)
      memcpy(&header, region, sizeof header);
    return header.magic == kPrintfMagic && header.written <= kPrintfCapacity ? header.written : 0;
  }

  const char *text() const { return reinterpret_cast<const char *>(region + sizeof(PrintfHeader)); }

  /// What does not fit is dropped.
  void write(const char *added, size_t length) { writeAt(size(), added, length); }

  /// Adds a whole line, over the end of the text if the region is full.
  void writeLine(const char *line) {
    const size_t length = strlen(line), room = kPrintfCapacity - length - 2;
    const size_t start = size() < room ? size() : room;
    writeAt(start, "\n", region && start > 0 && text()[start - 1] != '\n');
    write(line, length);
    write("\n", 1);
  }

private:
  void writeAt(size_t start, const char *added, size_t length) {
    if (length > kPrintfCapacity - start)
      length = kPrintfCapacity - start;
    if (region)
      memcpy(region + sizeof(PrintfHeader) + start, added, length);
    setSize(uint32_t(start + length));
  }

  void setSize(uint32_t written) {
    const PrintfHeader header{kPrintfMagic, written, kPrintfCapacity, 0};
    if (region)
      memcpy(region, &header, sizeof header);
  }

  uint8_t *region;
};

} // namespace c7x

#endif
