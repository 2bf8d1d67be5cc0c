/* The least that boots a semihosted program on QEMU's MPS2 and MPS3 boards, and a clock to count
 * its instructions by. Link .vectors where the processor starts. */
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#define CONFIGURATION (*(volatile uint32_t *)0xe000ed14)
#define TRAP_UNALIGNED (1u << 3)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)
#define FPU_FULL_ACCESS (0xfu << 20)
#define SYSTICK_CONTROL (*(volatile uint32_t *)0xe000e010)
#define SYSTICK_RELOAD (*(volatile uint32_t *)0xe000e014)
#define SYSTICK_VALUE (*(volatile uint32_t *)0xe000e018)
#define SYSTICK_PERIOD (1u << 24)
#define SYSTICK_INTERRUPTS_ON_CORE_CLOCK 7u

enum { FAULT_STATUS = 101, UNUSED_VECTORS = 11 };

void _start(void);
uint32_t board_ticks(void);
void board_spin(void);
void *_sbrk(ptrdiff_t bytes);

/* From the linker. */
extern char end[], heap_end[];

/* newlib moves the stack to where the emulator tells it to, before it clears this. */
static uint64_t boot_stack[16];
static volatile uint32_t periods;

static void reset(void) {
#if defined(__ARM_FP)
  COPROCESSOR_ACCESS |= FPU_FULL_ACCESS;
#elif !defined(__thumb2__)
  CONFIGURATION |= TRAP_UNALIGNED;
#endif
  __asm__ volatile("dsb\n\tisb");
  _start();
}

static void fault(void) {
  static const char message[] = "the processor faulted\n";
  write(STDERR_FILENO, message, sizeof message - 1);
  _exit(FAULT_STATUS);
}

/* newlib's own needs the stack to lie above the heap, which on some boards it does not. */
void *_sbrk(ptrdiff_t bytes) {
  static char *top = end;
  if (bytes > heap_end - top)
    return (void *)-1;
  top += bytes;
  return top - bytes;
}

static void count_period(void) { ++periods; }

/* The first call starts the clock. It counts down, and interrupts on reaching zero. */
uint32_t board_ticks(void) {
  uint32_t before, value;
  if (SYSTICK_RELOAD == 0) {
    SYSTICK_RELOAD = SYSTICK_PERIOD - 1;
    SYSTICK_CONTROL = SYSTICK_INTERRUPTS_ON_CORE_CLOCK;
  }
  do {
    before = periods;
    value = SYSTICK_VALUE;
  } while (before != periods || value == 0);
  return before * SYSTICK_PERIOD + (SYSTICK_PERIOD - value);
}

/* Two million instructions. */
void board_spin(void) {
  uint32_t turns = 1000000;
  __asm__ volatile(".syntax unified\n1: subs %0, #1\n\tbne 1b" : "+l"(turns) : : "cc");
}

/* The other faults are disabled at reset, and so escalate to the hard fault. */
__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*reset)(void), (*non_maskable)(void), (*hard_fault)(void);
  void (*unused[UNUSED_VECTORS])(void), (*system_tick)(void);
} vectors = {
    boot_stack + sizeof boot_stack / sizeof *boot_stack, reset, fault, fault, {0}, count_period};
