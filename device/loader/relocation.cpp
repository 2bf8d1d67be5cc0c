// The half of Image that resolves imports and applies relocations.
#include "loader/image.h"

#include <string.h>

#if defined(__aarch64__)
// A TLS descriptor's function gives a variable's distance from the thread pointer, and may change
// no other register. The descriptor's second word is the variable's address.
extern "C" __attribute__((visibility("hidden"))) void ferrule_thread_local_offset();
__asm__(".pushsection .text\n"
        ".balign 4\n"
        ".hidden ferrule_thread_local_offset\n"
        ".globl ferrule_thread_local_offset\n"
        "ferrule_thread_local_offset:\n"
        "  hint 34\n" // bti c
        "  str x1, [sp, -16]!\n"
        "  ldr x0, [x0, 8]\n"
        "  mrs x1, tpidr_el0\n"
        "  sub x0, x0, x1\n"
        "  ldr x1, [sp], 16\n"
        "  ret\n"
        ".popsection");
#else
// An AArch64 module can be linked here, but never runs.
static void ferrule_thread_local_offset() {}
#endif

namespace c7x {
namespace {

enum class Action {
  Nothing,
  Relative,         // the image's base plus the addend
  Symbol,           // the symbol's address plus the addend
  ThreadBlock,      // the address of the thread-local block, which __tls_get_addr gets back
  ThreadOffset,     // an offset in that block
  ThreadDescriptor, // a function and its argument
  Refuse,
};

struct Kind {
  uint16_t machine;
  uint32_t type;
  Action action;
  const char *name;
};

constexpr Kind kKinds[] = {
    {kMachineX86, 8, Action::Relative, "R_X86_64_RELATIVE"},
    {kMachineX86, 0, Action::Nothing, "R_X86_64_NONE"},
    {kMachineX86, 1, Action::Symbol, "R_X86_64_64"},
    {kMachineX86, 6, Action::Symbol, "R_X86_64_GLOB_DAT"},
    {kMachineX86, 7, Action::Symbol, "R_X86_64_JUMP_SLOT"},
    {kMachineX86, 16, Action::ThreadBlock, "R_X86_64_DTPMOD64"},
    {kMachineX86, 17, Action::ThreadOffset, "R_X86_64_DTPOFF64"},
    {kMachineX86, 2, Action::Refuse, "R_X86_64_PC32"},
    {kMachineX86, 5, Action::Refuse, "R_X86_64_COPY"},
    {kMachineX86, 10, Action::Refuse, "R_X86_64_32"},
    {kMachineX86, 11, Action::Refuse, "R_X86_64_32S"},
    {kMachineX86, 18, Action::Refuse, "R_X86_64_TPOFF64"},
    {kMachineX86, 36, Action::Refuse, "R_X86_64_TLSDESC"},
    {kMachineX86, 37, Action::Refuse, "R_X86_64_IRELATIVE"},
    {kMachineArm, 1027, Action::Relative, "R_AARCH64_RELATIVE"},
    {kMachineArm, 0, Action::Nothing, "R_AARCH64_NONE"},
    {kMachineArm, 257, Action::Symbol, "R_AARCH64_ABS64"},
    {kMachineArm, 1025, Action::Symbol, "R_AARCH64_GLOB_DAT"},
    {kMachineArm, 1026, Action::Symbol, "R_AARCH64_JUMP_SLOT"},
    {kMachineArm, 1028, Action::ThreadBlock, "R_AARCH64_TLS_DTPMOD"},
    {kMachineArm, 1029, Action::ThreadOffset, "R_AARCH64_TLS_DTPREL"},
    {kMachineArm, 1031, Action::ThreadDescriptor, "R_AARCH64_TLSDESC"},
    {kMachineArm, 1024, Action::Refuse, "R_AARCH64_COPY"},
    {kMachineArm, 1030, Action::Refuse, "R_AARCH64_TLS_TPREL"},
    {kMachineArm, 1032, Action::Refuse, "R_AARCH64_IRELATIVE"},
};

Kind kindOf(uint16_t machine, uint32_t type) {
  for (const Kind &kind : kKinds)
    if (kind.machine == machine && kind.type == type)
      return kind;
  return {machine, type, Action::Refuse, "unknown"};
}

} // namespace

bool Image::relocate(const Exports &exports) {
  if (dynamic[elf::kImplicitRelocations] != 0)
    return fail("unsupported relocation table DT_REL");
  return relocatePacked() &&
         relocateTable(dynamic[elf::kRelocations], dynamic[elf::kRelocationBytes], exports) &&
         relocateTable(dynamic[elf::kPltRelocations], dynamic[elf::kPltRelocationBytes], exports);
}

bool Image::relocateTable(uint64_t address, uint64_t bytes, const Exports &exports) {
  for (uint64_t offset = 0; offset < bytes; offset += sizeof(elf::Relocation)) {
    elf::Relocation relocation;
    if (!read(address + offset, relocation))
      return fail("its relocation table is damaged");
    if (!apply(relocation, exports))
      return false;
  }
  return true;
}

/// DT_RELR: an even entry is an address, and an odd one a bitmap of the 63 words that come next.
bool Image::relocatePacked() {
  constexpr uint64_t kWord = sizeof(uint64_t);
  auto rebase = [&](uint64_t address) {
    uint64_t value = 0;
    read(address, value);
    return store(address, value + reinterpret_cast<uintptr_t>(memory));
  };
  uint64_t next = 0;
  for (uint64_t offset = 0; offset < dynamic[elf::kPackedRelocationBytes]; offset += kWord) {
    uint64_t entry;
    if (!read(dynamic[elf::kPackedRelocations] + offset, entry))
      return fail("its relocation table is damaged");
    if (entry % 2 == 0) {
      if (!rebase(entry))
        return false;
      next = entry + kWord;
      continue;
    }
    for (int bit = 1; bit < 64; ++bit, next += kWord)
      if ((entry >> bit & 1) != 0 && !rebase(next))
        return false;
  }
  return true;
}

bool Image::apply(const elf::Relocation &relocation, const Exports &exports) {
  const Kind kind = kindOf(machine, relocation.type);
  if (kind.action == Action::Nothing)
    return true;
  if (kind.action == Action::Refuse)
    return fail("unsupported relocation %s (type %u)", kind.name, kind.type);

  const uint64_t base = reinterpret_cast<uintptr_t>(memory), block = base + threadLocalOffset;
  uint64_t value = 0;
  if (!resolve(relocation.symbol, exports, value))
    return false;
  value += relocation.addend;
  switch (kind.action) {
  case Action::Relative:
    return store(relocation.address, base + relocation.addend);
  case Action::ThreadBlock:
    return store(relocation.address, block);
  case Action::ThreadDescriptor:
    return store(relocation.address, reinterpret_cast<uintptr_t>(&ferrule_thread_local_offset)) &&
           store(relocation.address + sizeof value, block + value);
  default:
    return store(relocation.address, value);
  }
}

/// The address of a symbol, or its offset if it is thread-local. A module's own definition wins.
bool Image::resolve(uint32_t index, const Exports &exports, uint64_t &value) {
  if (index == 0)
    return true;
  elf::Symbol symbol;
  const char *name = readSymbol(index, symbol) ? nameOf(symbol) : nullptr;
  if (!name)
    return fail("a relocation names a damaged symbol");
  const uint8_t binding = symbol.info >> 4, type = symbol.info & 15;
  if (symbol.section == elf::kUndefined) {
    value = reinterpret_cast<uintptr_t>(exports.find(name));
    return value != 0 || binding == elf::kWeakBinding ||
           fail("missing symbol '%.150s': the service does not export it", name);
  }
  if (type == elf::kIndirectFunction)
    return fail("unsupported indirect function '%.150s'", name);
  const bool isPlaced = symbol.section != elf::kAbsolute && type != elf::kThreadLocalSymbol;
  value = symbol.value + (isPlaced ? reinterpret_cast<uintptr_t>(memory) : 0);
  return true;
}

bool Image::store(uint64_t address, uint64_t value) {
  uint8_t *place = at(address, sizeof value);
  if (!place)
    return fail("a relocation points outside its segments");
  memcpy(place, &value, sizeof value);
  return true;
}

} // namespace c7x
