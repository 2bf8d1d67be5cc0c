#include "loader/image.h"

#include "protocol/protocol.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

namespace c7x {
namespace {

/// Far above any pool, and low enough that no sum of sizes overflows.
constexpr uint64_t kAddressLimit = uint64_t{1} << 48;
constexpr uint64_t kLeastAlignment = 128, kGreatestAlignment = 2 * kMiB;
constexpr size_t kLongestName = 4096;

bool isSound(const elf::Segment &segment) {
  return segment.fileBytes <= segment.memoryBytes &&
         fits(segment.address, segment.memoryBytes, kAddressLimit) &&
         segment.alignment <= kGreatestAlignment &&
         (segment.alignment & (segment.alignment - 1)) == 0;
}

} // namespace

bool Image::fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(errorText, sizeof errorText, format, arguments);
  va_end(arguments);
  return false;
}

bool Image::parse(const uint8_t *file, size_t fileBytes, uint16_t expectedMachine,
                  size_t pageBytes) {
  *this = Image();
  machine = expectedMachine;
  imageAlignment = pageBytes > kLeastAlignment ? pageBytes : kLeastAlignment;

  elf::FileHeader header{};
  memcpy(&header, file, fileBytes < sizeof header ? fileBytes : sizeof header);
  if (memcmp(header.magic, elf::kMagic, sizeof elf::kMagic) != 0)
    return fail("it is not an ELF file");
  if (fileBytes < sizeof header)
    return fail("the file is truncated");
  if (header.wordSize != elf::kWordSize64 || header.byteOrder != elf::kLittleEndian)
    return fail("it is not a 64-bit little-endian ELF file");
  if (header.machine != machine)
    return fail("it is for %s (ELF machine %u), and this service runs %s",
                machineName(header.machine), header.machine, machineName(machine));
  if (header.type != elf::kSharedObject)
    return fail("it is not a shared object");
  if (header.segmentBytes != sizeof(elf::Segment))
    return fail("its program headers are damaged");
  if (!fits(header.segmentsOffset, header.segments * sizeof(elf::Segment), fileBytes) ||
      !fits(header.sectionsOffset, uint64_t{header.sections} * header.sectionBytes, fileBytes))
    return fail("the file is truncated");

  for (size_t i = 0; i < header.segments; ++i) {
    elf::Segment segment;
    memcpy(&segment, file + header.segmentsOffset + i * sizeof segment, sizeof segment);
    if (!addSegment(segment, fileBytes))
      return false;
  }
  if (segmentCount == 0 || dynamicSegment.type != elf::kDynamic)
    return fail("it has no loadable or no dynamic segment");

  // A module runs on one thread, so its thread-local data is one more block after its segments.
  threadLocalOffset = alignUp(imageBytes, imageAlignment);
  if (threadLocal.memoryBytes != 0)
    imageBytes = threadLocalOffset + threadLocal.memoryBytes;
  return true;
}

bool Image::addSegment(const elf::Segment &segment, size_t fileBytes) {
  if (segment.type == elf::kDynamic)
    dynamicSegment = segment;
  if (segment.type != elf::kLoad && segment.type != elf::kThreadLocal)
    return true;
  if (!isSound(segment))
    return fail("a segment has an impossible size or alignment");
  if (segment.alignment > imageAlignment)
    imageAlignment = segment.alignment;
  if (segment.type == elf::kThreadLocal) {
    threadLocal = segment;
    return true;
  }
  if (!fits(segment.offset, segment.fileBytes, fileBytes))
    return fail("the file is truncated");
  if (segment.memoryBytes == 0)
    return true;
  if (segment.address < imageBytes)
    return fail("its segments overlap or are out of order");
  if (segmentCount == kMostSegments)
    return fail("it has more than %zu loadable segments", kMostSegments);
  segments[segmentCount++] = segment;
  imageBytes = segment.address + segment.memoryBytes;
  return true;
}

bool Image::link(const uint8_t *file, uint8_t *destination, const Exports &exports) {
  memory = destination;
  for (const elf::Segment &segment : *this) {
    uint8_t *start = memory + segment.address;
    memcpy(start, file + segment.offset, segment.fileBytes);
    memset(start + segment.fileBytes, 0, segment.memoryBytes - segment.fileBytes);
  }
  if (!readDynamic() || !relocate(exports) || !checkHooks())
    return false;

  if (threadLocal.memoryBytes != 0)
    memset(memory + threadLocalOffset, 0, threadLocal.memoryBytes);
  if (threadLocal.fileBytes != 0) {
    const uint8_t *initial = at(threadLocal.address, threadLocal.fileBytes);
    if (!initial)
      return fail("its thread-local data lies outside its segments");
    memcpy(memory + threadLocalOffset, initial, threadLocal.fileBytes);
  }
  return true;
}

uint8_t *Image::at(uint64_t address, uint64_t bytes, uint32_t flags) const {
  for (const elf::Segment &segment : *this)
    if (Region{segment.address, segment.memoryBytes}.holds(address, bytes) &&
        (segment.flags & flags) == flags)
      return memory + address;
  return nullptr;
}

bool Image::readDynamic() {
  uint64_t gnuHash = 0;
  for (uint64_t offset = 0;; offset += sizeof(elf::Dynamic)) {
    elf::Dynamic entry;
    if (offset >= dynamicSegment.memoryBytes || !read(dynamicSegment.address + offset, entry))
      return fail("its dynamic segment is damaged");
    if (entry.tag == elf::kEnd)
      break;
    if (entry.tag < elf::kNumberedTags)
      dynamic[entry.tag] = entry.value;
    if (entry.tag == elf::kGnuHash)
      gnuHash = entry.value;
  }
  if (!countSymbols(gnuHash) || !at(dynamic[elf::kSymbols], symbolCount * sizeof(elf::Symbol)) ||
      !at(dynamic[elf::kStrings], dynamic[elf::kStringBytes]))
    return fail("its symbol table is damaged");
  return true;
}

/// ELF gives the number of symbols only through its hash tables.
bool Image::countSymbols(uint64_t gnuHash) {
  uint32_t word = 0;
  if (dynamic[elf::kHash] != 0) {
    const bool isRead = read(dynamic[elf::kHash] + sizeof word, word);
    symbolCount = word;
    return isRead;
  }
  elf::GnuHash table;
  if (gnuHash == 0 || !read(gnuHash, table))
    return false;
  const uint64_t buckets = gnuHash + sizeof table + table.bloomWords * sizeof(uint64_t);
  const uint64_t chains = buckets + table.buckets * sizeof word;
  uint64_t lastChain = 0;
  for (uint64_t bucket = buckets; bucket < chains; bucket += sizeof word) {
    if (!read(bucket, word))
      return false;
    lastChain = word > lastChain ? word : lastChain;
  }
  symbolCount = table.firstSymbol;
  if (lastChain < table.firstSymbol)
    return true;
  // The lowest bit of a hash marks the end of its chain.
  for (symbolCount = lastChain, word = 0; (word & 1) == 0; ++symbolCount)
    if (!read(chains + (symbolCount - table.firstSymbol) * sizeof word, word))
      return false;
  return true;
}

bool Image::readSymbol(uint64_t index, elf::Symbol &symbol) const {
  return read(dynamic[elf::kSymbols] + index * sizeof symbol, symbol);
}

const char *Image::nameOf(const elf::Symbol &symbol) const {
  const uint8_t *strings = memory + dynamic[elf::kStrings];
  for (uint64_t i = symbol.name; i < dynamic[elf::kStringBytes]; ++i) {
    if (strings[i] == 0)
      return reinterpret_cast<const char *>(strings + symbol.name);
    if (i - symbol.name == kLongestName)
      break;
  }
  return nullptr;
}

const void *Image::find(const char *name, uint64_t bytes, uint32_t flags) const {
  elf::Symbol symbol;
  for (uint64_t i = 1; i < symbolCount && readSymbol(i, symbol); ++i) {
    const bool isPlaced = symbol.section != elf::kUndefined && symbol.section != elf::kAbsolute;
    const char *candidate = isPlaced ? nameOf(symbol) : nullptr;
    if (candidate && strcmp(candidate, name) == 0 && (symbol.info & 15) != elf::kIndirectFunction)
      return at(symbol.value, bytes, flags);
  }
  return nullptr;
}

const void *Image::findFunction(const char *name) const { return find(name, 1, elf::kExecute); }

const void *Image::findData(const char *name, uint64_t bytes) const { return find(name, bytes, 0); }

Hook Image::hookAt(uint64_t address) const {
  return reinterpret_cast<Hook>(at(address, 1, elf::kExecute));
}

Hook Image::hookIn(uint64_t array, size_t index) const {
  uint64_t pointer;
  if (!read(array + index * sizeof pointer, pointer))
    return nullptr;
  return hookAt(pointer - reinterpret_cast<uintptr_t>(memory));
}

size_t Image::initializerCount() const {
  return dynamic[elf::kInitArrayBytes] / sizeof(uint64_t) + (dynamic[elf::kInit] != 0);
}

size_t Image::finalizerCount() const {
  return dynamic[elf::kFiniArrayBytes] / sizeof(uint64_t) + (dynamic[elf::kFini] != 0);
}

Hook Image::initializer(size_t index) const {
  const size_t first = dynamic[elf::kInit] != 0;
  return index < first ? hookAt(dynamic[elf::kInit])
                       : hookIn(dynamic[elf::kInitArray], index - first);
}

Hook Image::finalizer(size_t index) const {
  const size_t listed = dynamic[elf::kFiniArrayBytes] / sizeof(uint64_t);
  return index < listed ? hookIn(dynamic[elf::kFiniArray], listed - 1 - index)
                        : hookAt(dynamic[elf::kFini]);
}

bool Image::checkHooks() {
  for (size_t i = 0; i < initializerCount(); ++i)
    if (!initializer(i))
      return fail("a constructor lies outside its code");
  for (size_t i = 0; i < finalizerCount(); ++i)
    if (!finalizer(i))
      return fail("a destructor lies outside its code");
  return true;
}

} // namespace c7x
