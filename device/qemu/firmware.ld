/* A flat image, which QEMU's -kernel puts 512 KiB into RAM. The stack lies below it, so that an
 * overflow runs off the start of RAM and faults. */
OUTPUT_FORMAT(binary)
ENTRY(boot)

SECTIONS {
  . = 0x40080000;
  stack_top = .;
  .text : { KEEP(*(.text.boot)) *(.text .text.*) }
  .rodata : { *(.rodata .rodata.*) }
  .data : { *(.got .got.*) *(.data .data.*) }
  .bss (NOLOAD) : ALIGN(16) {
    bss_start = .;
    *(.bss .bss.* COMMON)
    . = ALIGN(16);
    bss_end = .;
  }
  /* Not cleared: nothing expects it to be, and the host would have to back every page. */
  .pools (NOLOAD) : ALIGN(0x200000) { *(.pools) }
  ASSERT(. <= 0x5FE00000, "the pools overlap the mailbox")
  /DISCARD/ : { *(.comment .note .note.* .eh_frame .eh_frame_hdr) }
}
