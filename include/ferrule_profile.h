/* Times layers for -profile-layers=1, in ticks of the processor's own counter. To read another,
 * define FERRULE_TICKS as the name of a function `uint32_t name(void)`, or FR_TICKS() as an
 * expression. */
#ifndef FERRULE_PROFILE_H
#define FERRULE_PROFILE_H

#include "ferrule_scalar.h"

#if defined(FERRULE_TICKS)
uint32_t FERRULE_TICKS(void);
#define FR_TICKS FERRULE_TICKS
#endif

#if defined(__thumb2__) && defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define FR_HAS_CYCLE_COUNTER
#endif

#if !defined(FR_TICKS) && !defined(__x86_64__) && !defined(__aarch64__) &&                         \
    !defined(FR_HAS_CYCLE_COUNTER)
#include <time.h>
#define FR_TICKS() clock()
#endif

FR_INLINE uint64_t fr_ticks(void) {
#if defined(FR_TICKS)
  return (uint64_t)FR_TICKS();
#elif defined(__x86_64__)
  uint32_t low, high;
  __asm__ volatile("rdtsc" : "=a"(low), "=d"(high) : : "memory");
  return (uint64_t)high << 32 | low;
#elif defined(__aarch64__)
  uint64_t ticks;
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks) : : "memory");
  return ticks;
#else
  /* DWT_CYCCNT, which the application enables. */
  return *(volatile const uint32_t *)0xe0001004;
#endif
}

/* Counters may be 32 bits wide and wrap, so a layer must take fewer than 2^32 ticks there. */
FR_INLINE void fr_record_layer(const ferrule_context *context, int layer, uint64_t started) {
  const uint64_t now = fr_ticks();
  if (context->layer_ticks)
    context->layer_ticks[layer] += now >= started ? now - started : (uint32_t)(now - started);
}

#endif
