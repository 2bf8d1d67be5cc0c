// The parts of ELF64 that the loader reads. A freestanding build has no <elf.h>.
#ifndef FERRULE_DEVICE_ELF_FORMAT_H
#define FERRULE_DEVICE_ELF_FORMAT_H

#include <stdint.h>

namespace c7x {
namespace elf {

struct FileHeader {
  uint8_t magic[4], wordSize, byteOrder, identity[10];
  uint16_t type, machine;
  uint32_t version;
  uint64_t entry, segmentsOffset, sectionsOffset;
  uint32_t flags;
  uint16_t headerBytes, segmentBytes, segments, sectionBytes, sections, sectionNames;
};

struct Segment {
  uint32_t type, flags;
  uint64_t offset, address, physical, fileBytes, memoryBytes, alignment;
};

struct Dynamic {
  uint64_t tag, value;
};

struct Symbol {
  uint32_t name;
  uint8_t info, other;
  uint16_t section;
  uint64_t value, size;
};

struct Relocation {
  uint64_t address;
  uint32_t type, symbol;
  uint64_t addend;
};

struct GnuHash {
  uint32_t buckets, firstSymbol, bloomWords, bloomShift;
};

static_assert(sizeof(FileHeader) == 64 && sizeof(Segment) == 56, "");
static_assert(sizeof(Symbol) == 24 && sizeof(Relocation) == 24, "");

constexpr uint8_t kMagic[4] = {0x7F, 'E', 'L', 'F'};
constexpr uint8_t kWordSize64 = 2, kLittleEndian = 1;
constexpr uint16_t kSharedObject = 3;

enum SegmentType : uint32_t { kLoad = 1, kDynamic = 2, kThreadLocal = 7 };
enum SegmentFlag : uint32_t { kExecute = 1, kWrite = 2, kRead = 4 };

enum DynamicTag : uint32_t {
  kEnd = 0,
  kPltRelocationBytes = 2,
  kHash = 4,
  kStrings = 5,
  kSymbols = 6,
  kRelocations = 7,
  kRelocationBytes = 8,
  kStringBytes = 10,
  kInit = 12,
  kFini = 13,
  kImplicitRelocations = 17,
  kPltRelocations = 23,
  kInitArray = 25,
  kFiniArray = 26,
  kInitArrayBytes = 27,
  kFiniArrayBytes = 28,
  kPackedRelocationBytes = 35,
  kPackedRelocations = 36,
  kNumberedTags,
  kGnuHash = 0x6FFFFEF5,
};

constexpr uint16_t kUndefined = 0, kAbsolute = 0xFFF1;
constexpr uint8_t kWeakBinding = 2, kThreadLocalSymbol = 6, kIndirectFunction = 10;

} // namespace elf
} // namespace c7x

#endif
