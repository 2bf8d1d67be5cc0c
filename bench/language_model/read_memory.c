/* Reads memory as fast as one thread can, fetching ahead as a kernel does. */
#include <stddef.h>
#include <stdint.h>

typedef uint64_t words __attribute__((vector_size(32), aligned(1)));

uint64_t read_memory(const words *from, size_t bytes) {
  words seen = {0};
  for (size_t i = 0; i + 1 < bytes / sizeof *from; i += 2) {
    __builtin_prefetch((const void *)((uintptr_t)&from[i] + 4096), 0, 2); /* NOLINT */
    seen |= from[i] | from[i + 1];
  }
  return seen[0] | seen[1] | seen[2] | seen[3];
}
