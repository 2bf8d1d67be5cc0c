/* Start-up code and console for a bare Cortex-M7. */
#include "board.h"

#include <stdint.h>
#include <string.h>

/* From the linker script. */
extern char stack_limit[], stack_top[], data_start[], data_end[], data_image[], bss_start[],
    bss_end[];

int main(void);
void board_reset(void);

enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18, EXIT_SUCCEEDED = 0x20026, EXIT_FAILED = 0x20023 };
enum { STACK_PAINT = 0x5A };

#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define CPACR_FPU_FULL_ACCESS (0xFu << 20)

static void semihost(uintptr_t operation, uintptr_t argument) {
  register uintptr_t r0 __asm__("r0") = operation;
  register uintptr_t r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { semihost(SYS_WRITE0, (uintptr_t)text); }

void board_print_number(long number) {
  char text[12] = {0};
  char *first = text + sizeof text - 1;
  unsigned long rest = number < 0 ? 0 - (unsigned long)number : (unsigned long)number;
  do
    *--first = (char)('0' + rest % 10);
  while (rest /= 10);
  if (number < 0)
    *--first = '-';
  board_print(first);
}

size_t board_stack_used(void) {
  const char *deepest = stack_limit;
  while (*deepest == STACK_PAINT)
    ++deepest;
  return (size_t)(stack_top - deepest);
}

static void fault(void) {
  board_print("processor fault\n");
  semihost(SYS_EXIT, EXIT_FAILED);
}

/* Apart from board_reset, so that no floating-point register is saved before the FPU is on. */
__attribute__((noinline)) static void start(void) {
  memcpy(data_start, data_image, (size_t)(data_end - data_start));
  memset(bss_start, 0, (size_t)(bss_end - bss_start));
  char *in_use;
  __asm__ volatile("mov %0, sp" : "=r"(in_use));
  for (volatile char *unused = stack_limit; unused < in_use; ++unused)
    *unused = STACK_PAINT;
  semihost(SYS_EXIT, main() == 0 ? EXIT_SUCCEEDED : EXIT_FAILED);
}

void board_reset(void) {
  CPACR |= CPACR_FPU_FULL_ACCESS;
  __asm__ volatile("dsb; isb" ::: "memory");
  start();
}

__attribute__((section(".vectors"), used)) static const struct {
  char *stack;
  void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, board_reset, fault, fault};
