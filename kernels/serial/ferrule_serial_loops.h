/* What the 8-bit kernels share on a core that runs one instruction at a time. There every
 * instruction counts, a loop's own included, and nothing is gained by fetching ahead. */
#ifndef FERRULE_SERIAL_LOOPS_H
#define FERRULE_SERIAL_LOOPS_H

#include "ferrule_tile.h"

/* ferrule_matmul.h then leaves out its own 8-bit kernels. */
#define FR_SERIAL_KERNELS

/* The C compiler may inline a tile's function. */
#if defined(__GNUC__) && !defined(FR_SMALL_CODE)
#define FR_SMALL_TILE inline __attribute__((always_inline))
#else
#define FR_SMALL_TILE
#endif

/* There is no cache line to align to, and aligning the stack costs RAM. */
#if defined(__GNUC__)
#undef FR_ALIGNED
#define FR_ALIGNED __attribute__((aligned(8)))
#endif

/* Hides where a value came from. A pointer then stays one register that constants are added to. */
#if defined(__GNUC__) && !defined(__TINYC__)
#define FR_OPAQUE(value) __asm__ volatile("" : "+r"(value))
#else
#define FR_OPAQUE(value) ((void)0)
#endif

/* A reduction is unrolled by this many steps, and wholly if it has at most twice as many. */
#ifdef FR_SMALL_CODE
#define FR_SERIAL_STEPS 1
#else
#define FR_SERIAL_STEPS 8
#endif

FR_INLINE ptrdiff_t fr_looped_steps(ptrdiff_t steps) {
  return steps <= 2 * FR_SERIAL_STEPS ? 0 : steps / FR_SERIAL_STEPS * FR_SERIAL_STEPS;
}

#endif
