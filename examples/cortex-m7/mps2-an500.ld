/* QEMU's mps2-an500 board, cut down to the memory of a small microcontroller. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 256K
  RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 64K
}

ENTRY(board_reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  /* Where --weights-section puts the weights. A real board might map this to external flash. */
  .weights : { *(.weights) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH

  /* First in RAM, so that an overflow runs into no variable. */
  .stack (NOLOAD) : { stack_limit = .; . += 8K; stack_top = .; } > RAM
  .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
  data_image = LOADADDR(.data);
  .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
}
