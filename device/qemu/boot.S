// Starts the processor at EL1, and turns any exception into a return from run_guarded.

#define RAM 0x40000000
#define GIC 0x08000000
#define UART 0x09000000
#define BLOCK_SHIFT 21
#define TABLE 3
#define NORMAL_BLOCK 0x705             // accessed, inner shareable, attribute 1
#define DEVICE_BLOCK 0x60000000000401  // never executed, accessed, attribute 0

  .section .text.boot, "ax"
  .globl boot
boot:
  mov x0, 3 << 20                      // floating point and SIMD
  msr cpacr_el1, x0
  adr x0, vectors
  msr vbar_el1, x0

  // An identity map of RAM and of two devices. All else faults, a null pointer included.
  ldr x0, =0xFF00                      // attributes: device, and write-back memory
  msr mair_el1, x0
  ldr x0, =0x803520                    // 32-bit addresses, 4 KiB granule, cached walks, no TTBR1
  msr tcr_el1, x0
  ldr x0, =top_table
  msr ttbr0_el1, x0
  isb
  mrs x0, sctlr_el1
  ldr x1, =0x1005                      // the MMU and both caches
  orr x0, x0, x1
  bic x0, x0, 2                        // allow unaligned access
  msr sctlr_el1, x0
  isb

  ldr x0, =bss_start
  ldr x1, =bss_end
1:
  stp xzr, xzr, [x0], 16
  cmp x0, x1
  b.lo 1b
  ldr x0, =stack_top
  mov sp, x0
  b firmware_main

// uint64_t run_guarded(void (*function)())
// Calls the function, and returns 0. After an exception it returns at once: with 1 for an
// interrupt, and otherwise with the syndrome. Interrupts are then masked.
  .text
  .globl run_guarded
run_guarded:
  ldr x9, =saved
  mov x10, sp
  stp x19, x20, [x9, 0]
  stp x21, x22, [x9, 16]
  stp x23, x24, [x9, 32]
  stp x25, x26, [x9, 48]
  stp x27, x28, [x9, 64]
  stp x29, x30, [x9, 80]
  stp d8, d9, [x9, 96]
  stp d10, d11, [x9, 112]
  stp d12, d13, [x9, 128]
  stp d14, d15, [x9, 144]
  str x10, [x9, 160]
  blr x0
  mov x0, 0
unwind:
  msr fpcr, xzr
  ldr x9, =saved
  ldp x19, x20, [x9, 0]
  ldp x21, x22, [x9, 16]
  ldp x23, x24, [x9, 32]
  ldp x25, x26, [x9, 48]
  ldp x27, x28, [x9, 64]
  ldp x29, x30, [x9, 80]
  ldp d8, d9, [x9, 96]
  ldp d10, d11, [x9, 112]
  ldp d12, d13, [x9, 128]
  ldp d14, d15, [x9, 144]
  ldr x10, [x9, 160]
  mov sp, x10
  ret

  .balign 2048
vectors:
  .rept 4
  mrs x0, esr_el1                      // synchronous
  b unwind
  .balign 128
  .rept 2
  mov x0, 1                            // IRQ and FIQ
  b unwind
  .balign 128
  .endr
  mrs x0, esr_el1                      // SError
  b unwind
  .balign 128
  .endr

  .section .rodata.tables, "a"
  .balign 4096
device_table:
  .fill GIC >> BLOCK_SHIFT, 8, 0
  .quad GIC + DEVICE_BLOCK
  .fill ((UART - GIC) >> BLOCK_SHIFT) - 1, 8, 0
  .quad UART + DEVICE_BLOCK
  .balign 4096
top_table:                             // 1 GiB an entry
  .quad device_table + TABLE, RAM + NORMAL_BLOCK, 0, 0

  .bss
  .balign 16
saved:
  .skip 176
