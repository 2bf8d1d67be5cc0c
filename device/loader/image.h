// Loads an ELF shared object for x86-64 or AArch64 from memory into memory.
#ifndef FERRULE_DEVICE_IMAGE_H
#define FERRULE_DEVICE_IMAGE_H

#include "loader/elf_format.h"
#include "protocol/module_abi.h"

namespace c7x {

/// Where a module's imports come from.
class Exports {
public:
  /// Null if there is no such name.
  virtual const void *find(const char *name) const = 0;

protected:
  ~Exports() = default;
};

/// A module. Call `parse`, allocate `bytes()` at `alignment()`, and call `link`. The image then
/// needs nothing of the file, and holds nothing but that memory: freeing it unloads the module.
///
/// No byte of the file is trusted, nor expected to stay as it was. None of its code is run here.
class Image {
public:
  static constexpr size_t kMostSegments = 16;

  /// Thread-local data shares no page of `pageBytes` with a segment.
  bool parse(const uint8_t *file, size_t fileBytes, uint16_t machine, size_t pageBytes);
  uint64_t bytes() const { return imageBytes; }
  uint64_t alignment() const { return imageAlignment; }
  bool link(const uint8_t *file, uint8_t *memory, const Exports &exports);

  /// Why `parse` or `link` returned false.
  const char *error() const { return errorText; }

  /// What the module exports under `name`, or null unless it is code.
  const void *findFunction(const char *name) const;
  /// The same for data, of which there must be `bytes`.
  const void *findData(const char *name, uint64_t bytes) const;

  /// The functions to call after loading, and before unloading, each in order.
  size_t initializerCount() const;
  size_t finalizerCount() const;
  Hook initializer(size_t index) const;
  Hook finalizer(size_t index) const;

  /// The loaded segments in rising order, with addresses from `base()`.
  const elf::Segment *begin() const { return segments; }
  const elf::Segment *end() const { return segments + segmentCount; }
  uint8_t *base() const { return memory; }

private:
  __attribute__((format(printf, 2, 3))) bool fail(const char *format, ...);
  bool addSegment(const elf::Segment &segment, size_t fileBytes);
  bool readDynamic();
  bool countSymbols(uint64_t gnuHash);
  bool checkHooks();

  bool relocate(const Exports &exports);
  bool relocateTable(uint64_t address, uint64_t bytes, const Exports &exports);
  bool relocatePacked();
  bool apply(const elf::Relocation &relocation, const Exports &exports);
  bool resolve(uint32_t index, const Exports &exports, uint64_t &value);
  bool store(uint64_t address, uint64_t value);

  /// Null unless one segment with all of `flags` holds the range.
  uint8_t *at(uint64_t address, uint64_t bytes, uint32_t flags = 0) const;
  template <typename T> bool read(uint64_t address, T &value) const {
    const uint8_t *source = at(address, sizeof value);
    if (source)
      __builtin_memcpy(&value, source, sizeof value);
    return source != nullptr;
  }
  bool readSymbol(uint64_t index, elf::Symbol &symbol) const;
  const char *nameOf(const elf::Symbol &symbol) const;
  const void *find(const char *name, uint64_t bytes, uint32_t flags) const;
  Hook hookAt(uint64_t address) const;
  Hook hookIn(uint64_t array, size_t index) const;

  elf::Segment segments[kMostSegments];
  size_t segmentCount;
  elf::Segment dynamicSegment, threadLocal;
  uint64_t dynamic[elf::kNumberedTags];
  uint64_t symbolCount;
  uint64_t imageBytes, imageAlignment, threadLocalOffset;
  uint16_t machine;
  uint8_t *memory;
  char errorText[256];
};

} // namespace c7x

#endif
