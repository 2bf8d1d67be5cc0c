/* A clock to count instructions by, on QEMU's RISC-V board. picolibc does the booting. */
#include <stdint.h>

uint32_t board_ticks(void);
void board_spin(void);

uint32_t board_ticks(void) {
  uint32_t ticks;
  __asm__ volatile(".option push\n.option arch, +zicsr\n\trdinstret %0\n.option pop" : "=r"(ticks));
  return ticks;
}

/* Two million instructions. */
void board_spin(void) {
  uint32_t turns = 1000000;
  __asm__ volatile("1: addi %0, %0, -1\n\tbnez %0, 1b" : "+r"(turns));
}
