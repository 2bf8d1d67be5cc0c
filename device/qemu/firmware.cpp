// The service core on bare-metal AArch64, for QEMU's `virt` machine.
#include "qemu/board.h"
#include "service/service.h"

#include <stdio.h>

/// In boot.S.
extern "C" uint64_t run_guarded(void (*function)());

inline void *operator new(size_t, void *place) noexcept { return place; }

#define SYSTEM_REGISTER(name)                                                                      \
  ({                                                                                               \
    uint64_t value;                                                                                \
    __asm__ volatile("isb\n mrs %0, " #name : "=r"(value));                                        \
    value;                                                                                         \
  })

namespace c7x {
namespace {

// A PL011 serial port, and a GICv2.
constexpr uintptr_t kUartData = 0x09000000, kUartFlags = 0x09000018, kUartControl = 0x09000030,
                    kUartInterrupts = 0x09000038;
constexpr uint32_t kUartOn = 0x301, kUartReceived = 1 << 4, kUartEmpty = 1 << 4;
constexpr uintptr_t kDistributorControl = 0x08000000, kEnableInterrupts32 = 0x08000104,
                    kCpuControl = 0x08010000, kPriorityMask = 0x08010004;
constexpr uint32_t kUartInterrupt = 33;

constexpr uint64_t kInterrupted = 1;

volatile uint32_t &device(uintptr_t address) {
  return *reinterpret_cast<volatile uint32_t *>(address);
}

board::Mailbox &mailbox() { return *reinterpret_cast<board::Mailbox *>(board::kMailboxAddress); }

void enableDoorbell() {
  device(kUartControl) = kUartOn;
  device(kUartInterrupts) = kUartReceived;
  device(kEnableInterrupts32) = 1 << (kUartInterrupt - 32);
  device(kDistributorControl) = 1;
  device(kPriorityMask) = 0xFF;
  device(kCpuControl) = 1;
}

/// A masked interrupt still ends `wfi`, so an idle firmware costs its host nothing.
uint8_t awaitBell() {
  while ((device(kUartFlags) & kUartEmpty) != 0)
    __asm__ volatile("wfi");
  const uint8_t bell = uint8_t(device(kUartData));
  __asm__ volatile("dsb sy" : : : "memory");
  return bell;
}

void ringDone() {
  __asm__ volatile("dsb sy" : : : "memory");
  device(kUartData) = board::kDone;
}

class QemuPlatform final : public Platform {
public:
  uint16_t machine() const override { return kMachineArm; }
  uint64_t cycles() override { return SYSTEM_REGISTER(cntvct_el0); }
  uint32_t uptimeMs() override { return uint32_t(cycles() / (SYSTEM_REGISTER(cntfrq_el0) / 1000)); }
  void abortModule() override { __builtin_trap(); }

  void trace(const char *line) override {
    board::Mailbox &box = mailbox();
    const size_t bytes = strlen(line) + 1;
    if (!fits(box.traceBytes, bytes, sizeof box.trace))
      return;
    memcpy(box.trace + box.traceBytes, line, bytes);
    box.traceBytes += uint32_t(bytes);
  }

  /// All of RAM allows everything, which leaves only the caches to look after.
  bool protect(uint8_t *start, size_t bytes, uint32_t flags) override {
    if ((flags & elf::kExecute) == 0)
      return true;
    const size_t line = 4 << (SYSTEM_REGISTER(ctr_el0) >> 16 & 15);
    for (size_t offset = 0; offset < bytes + line; offset += line)
      __asm__ volatile("dc cvau, %0" : : "r"(start + offset) : "memory");
    __asm__ volatile("dsb ish\n ic iallu\n dsb ish\n isb" : : : "memory");
    return true;
  }

  int call(EntryPoint entry, Any *inputs, int count, Any *constants, Any *output) override {
    setStoppable(true);
    const int returned = entry(inputs, count, constants, output);
    setStoppable(false);
    return returned;
  }

  void call(Hook hook) override {
    setStoppable(true);
    hook();
    setStoppable(false);
  }

  /// The doorbell interrupts only a module, so the service's own state is always whole.
  void setStoppable(bool isStoppable) override {
    if (isStoppable)
      __asm__ volatile("msr daifclr, 2" : : : "memory");
    else
      __asm__ volatile("msr daifset, 2" : : : "memory");
  }
};

// The assembler needs to be told that a section of this name holds no data.
extern "C" uint8_t pools[];
__asm__(".pushsection .pools, \"aw\", %nobits\n"
        "pools: .skip (352 << 20) + (128 << 10) + 0x140000\n"
        ".popsection");
static_assert(kDdrBytes == 352 << 20 && kSramBytes == 128 << 10 && kL2Bytes == 0x140000, "");

QemuPlatform platform;
alignas(Service) uint8_t serviceMemory[sizeof(Service)];
Service *service;

const char *describe(uint64_t syndrome) {
  switch (syndrome >> 26 & 63) {
  case 0x00:
    return "an illegal instruction";
  case 0x21:
  case 0x22:
    return "a jump to a bad address";
  case 0x25:
    return "an access to a bad address";
  case 0x3C:
    return "abort() or a trap";
  default:
    return "an exception";
  }
}

void serveRequest() {
  board::Mailbox &box = mailbox();
  const uint64_t fault = run_guarded([] { mailbox().reply = service->handle(mailbox().request); });
  if (fault == 0)
    return;
  if (fault == kInterrupted) {
    box.reply = service->recover(box.request, kErrorTimeout, box.stopReason);
    return;
  }
  char reason[128];
  snprintf(reason, sizeof reason, "the module crashed: %s at %#zx (syndrome %#zx)", describe(fault),
           size_t(SYSTEM_REGISTER(elr_el1)), size_t(fault));
  box.reply = service->recover(box.request, kErrorCall, reason);
}

} // namespace

extern "C" [[noreturn]] void firmware_main() {
  const Memory memory{pools, kDdrBytes, pools + kDdrBytes, pools + kDdrBytes + kSramBytes};
  service = new (serviceMemory) Service(platform, memory, mailbox().counters);
  service->attach(reinterpret_cast<uint8_t *>(board::kSharedAddress));
  enableDoorbell();
  ringDone();
  while (true) {
    const uint8_t bell = awaitBell();
    if (bell == board::kRequest)
      serveRequest();
    else if (bell != board::kEndSession)
      continue;
    else if (run_guarded([] { service->endSession(); }) != 0)
      service->endSession(/*runHooks=*/false);
    ringDone();
  }
}

} // namespace c7x
