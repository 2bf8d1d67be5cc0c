/* Reads memory as fast as one thread can: from several places at once, and fetching ahead. */
#include <stddef.h>
#include <stdint.h>

#define STREAMS 4
#define AHEAD 512

typedef uint64_t words __attribute__((vector_size(32), aligned(1)));

uint64_t read_memory(const words *from, size_t bytes) {
  const size_t length = bytes / sizeof *from / STREAMS;
  words seen = {0};
  for (size_t i = 0; i + 1 < length; i += 2) {
#pragma GCC unroll 4
    for (size_t stream = 0; stream < STREAMS; ++stream) {
      const words *line = &from[stream * length + i];
      __builtin_prefetch((const void *)((uintptr_t)line + AHEAD), 0, 2); /* NOLINT */
      seen |= line[0] | line[1];
    }
  }
  return seen[0] | seen[1] | seen[2] | seen[3];
}
