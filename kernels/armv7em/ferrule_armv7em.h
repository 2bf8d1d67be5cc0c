/* Cortex-M with the DSP extension: four signed products a step, as two dual 16-bit multiplies.
 * Floats are scalar. */
#ifndef FERRULE_ARMV7EM_H
#define FERRULE_ARMV7EM_H

#include "ferrule_lanes.h"

#ifndef __ARM_FEATURE_SIMD32
#error "this model was compiled for a Cortex-M7: build it with -mcpu=cortex-m7"
#endif

#include <arm_acle.h>

typedef int8_t fr_dot_weight;

/* Elements 0 and 2 of a group as halfwords, and elements 1 and 3. */
typedef struct fr_dot_halves {
  int32_t even, odd;
} fr_dot_inputs, fr_dot_weights;

#define FR_BYTES 4
typedef uint32_t fr_bytes;

FR_INLINE fr_bytes fr_load_bytes(const int8_t *from, ptrdiff_t count) {
  fr_bytes x = 0;
  memcpy(&x, from, (size_t)count);
  return x;
}

FR_INLINE void fr_store_bytes(int8_t *to, ptrdiff_t count, fr_bytes x) {
  memcpy(to, &x, (size_t)count);
}
FR_INLINE fr_bytes fr_splat_bytes(int8_t x) { return (uint8_t)x * 0x01010101u; }

/* b plus the saturated a - b. Flipping the top bits makes signed bytes compare as unsigned. */
FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  const fr_bytes flip = is_unsigned ? 0 : fr_splat_bytes(INT8_MIN);
  return (__uqsub8(a ^ flip, b ^ flip) + (b ^ flip)) ^ flip;
}

FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) {
  const fr_bytes word = fr_load_bytes(input, 4);
  fr_dot_inputs halves;
  halves.even = __sxtb16((int32_t)word);
  __asm__("sxtb16 %0, %1, ror #8" : "=r"(halves.odd) : "r"(word));
  return halves;
}

#define fr_dot_load fr_dot_splat

FR_INLINE int32_t fr_pair(int32_t low, int32_t high) {
  return (int32_t)(((uint32_t)low & 0xffff) | (uint32_t)high << 16);
}

FR_INLINE fr_dot_inputs fr_dot_lanes(const int8_t *input, ptrdiff_t stride, int n,
                                     ptrdiff_t count) {
  fr_dot_inputs halves;
  (void)count;
  halves.even = fr_pair(input[0], n > 2 ? input[2 * stride] : 0);
  halves.odd = fr_pair(n > 1 ? input[stride] : 0, n > 3 ? input[3 * stride] : 0);
  return halves;
}

FR_INLINE fr_i32v fr_dot(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) {
  return __smlad(x.odd, w.odd, __smlad(x.even, w.even, sums));
}

#endif
