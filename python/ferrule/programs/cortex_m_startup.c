/* The least that boots a semihosted program on QEMU's mps2-an500 board, a Cortex-M7. Link .vectors
 * at address 0. */
#include <stdint.h>
#include <unistd.h>

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)
#define FPU_FULL_ACCESS (0xfu << 20)
#define BOOT_STACK_TOP 0x20010000 /* newlib moves the stack to where the emulator tells it to */

enum { FAULT_STATUS = 101 };

void _start(void);

static void reset(void) {
  COPROCESSOR_ACCESS |= FPU_FULL_ACCESS;
  __asm__ volatile("dsb\n\tisb");
  _start();
}

static void fault(void) {
  static const char message[] = "the processor faulted\n";
  write(STDERR_FILENO, message, sizeof message - 1);
  _exit(FAULT_STATUS);
}

/* The other faults are disabled at reset, and so escalate to the hard fault. */
__attribute__((section(".vectors"), used)) static const struct {
  uintptr_t stack;
  void (*reset)(void), (*non_maskable)(void), (*hard_fault)(void);
} vectors = {BOOT_STACK_TOP, reset, fault, fault};
