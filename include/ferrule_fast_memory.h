/* Fast memory and transfers on a CPU, through the three hooks that lib0.h declares. With
 * FERRULE_EMULATE_FAST_MEMORY this file stands in for them. */
#ifndef FERRULE_FAST_MEMORY_H
#define FERRULE_FAST_MEMORY_H

#include "ferrule_abi.h"
#include "ferrule_scalar.h"

#if defined(FERRULE_EMULATE_FAST_MEMORY) && defined(FR_FAST_MEMORY_BYTES)
#undef FR_HOOK
#define FR_HOOK(name) fr_emulated_##name

#if defined(__GNUC__) && defined(__unix__) && !defined(__TINYC__)
#define FR_PER_THREAD __thread
#else
#define FR_PER_THREAD
#endif

static FR_PER_THREAD struct {
  void *to;
  const void *from;
  size_t bytes;
  unsigned char memory[FR_FAST_MEMORY_BYTES + FERRULE_ALIGNMENT];
} fr_engine;

static void *fr_emulated_fast_memory(void) {
  return fr_engine.memory + (0 - (uintptr_t)fr_engine.memory) % FERRULE_ALIGNMENT;
}

/* The data arrives as late as it may, so that code which does not wait computes a wrong result. */
static void fr_emulated_copy_start(void *to, const void *from, size_t bytes) {
  fr_engine.to = memset(to, 0xff, bytes);
  fr_engine.from = from;
  fr_engine.bytes = bytes;
}

static void fr_emulated_copy_wait(void) {
  if (fr_engine.bytes != 0)
    memcpy(fr_engine.to, fr_engine.from, fr_engine.bytes);
  fr_engine.bytes = 0;
}
#endif

#define FR_REQUIRE_FAST_MEMORY(bytes) ((void)0)
#define FR_FAST_MEMORY() ((uint8_t *)FR_HOOK(fast_memory)())
#define FR_FAST_BUFFER(type, address, bytes) FR_BUFFER(type, address)
#define FR_DMA_START(to, from, bytes) FR_HOOK(copy_start)(to, from, bytes)
#define FR_DMA_WAIT() FR_HOOK(copy_wait)()

#endif
