/* The types that every compiled model shares with its caller. C99 and C++14. */
#ifndef FERRULE_ABI_H
#define FERRULE_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The arena and the weights must start at a multiple of this many bytes. */
#define FERRULE_ALIGNMENT 64

/* Runs iterations [begin, end) of one parallel loop. */
typedef void (*ferrule_task)(const void *arguments, ptrdiff_t begin, ptrdiff_t end);

/* Calls `task` on disjoint ranges that together cover [0, count), in any order and on any threads,
 * and returns when all have finished. */
typedef void (*ferrule_parallel_for)(void *pool, ferrule_task task, const void *arguments,
                                     ptrdiff_t count);

/* Everything a run needs besides its tensors. Runs that overlap in time need an arena each. */
typedef struct ferrule_context {
  void *arena;
  size_t arena_bytes;
  const void *weights; /* the whole of weights.bin */
  size_t weights_bytes;
  ferrule_parallel_for parallel_for; /* NULL runs everything on the calling thread */
  void *pool;                        /* passed to parallel_for */
  uint64_t *layer_ticks; /* with -profile-layers=1: NULL, or one counter per layer to add to */
} ferrule_context;

#ifdef __cplusplus
}
#endif

#endif
