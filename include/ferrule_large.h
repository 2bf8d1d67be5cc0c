/* Weights and memory that are too large to lie among a program's other data.
 *
 * Code reaches its data through offsets of 32 bits, so a block of gigabytes between the two breaks
 * the link. Each block here has a section of its own, which goes after all other data, and is
 * reached through a stored pointer. That pointer is volatile so that the compiler does not turn it
 * back into an offset. */
#ifndef FERRULE_LARGE_H
#define FERRULE_LARGE_H

#if !defined(__GNUC__) || !defined(__ELF__) || defined(__TINYC__)
#error "A model of this size needs GCC or Clang, and a target that uses ELF."
#endif

#define FR_LARGE_BLOCK(type, name, section, content)                                               \
  __asm__(".pushsection " section "\n.balign 64\n" #name "_block:\n" content "\n.popsection");     \
  extern type name##_block[] __attribute__((visibility("hidden")));                                \
  static type *const volatile name = name##_block

/* Defines `name`, a pointer to the content of weights.bin. The assembler looks for that file in the
 * working directory and on the include path, and large_weights.ld places the section. */
#define FR_LARGE_WEIGHTS(name, section)                                                            \
  FR_LARGE_BLOCK(const unsigned char, name, section ", \"a\", %progbits", ".incbin \"weights.bin\"")

/* Defines `name`, a pointer to `bytes` that take no room in the file. Linkers put the section after
 * .bss by themselves: LLD if it has met .bss first. */
#define FR_LARGE_MEMORY(name, bytes)                                                               \
  __asm__(".pushsection .bss\n.popsection");                                                       \
  FR_LARGE_BLOCK(unsigned char, name, ".lbss.memory, \"aw\", %nobits", ".skip " #bytes)

#endif
