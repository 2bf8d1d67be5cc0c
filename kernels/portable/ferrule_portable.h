/* Plain C99: one lane, and one product a step. */
#ifndef FERRULE_PORTABLE_H
#define FERRULE_PORTABLE_H

#include "ferrule_lanes.h"

typedef int8_t fr_dot_weight;
typedef int32_t fr_dot_inputs;
typedef int32_t fr_dot_weights;

FR_INLINE fr_dot_weights fr_dot_load(const fr_dot_weight *weights) { return *weights; }
FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) { return *input; }

FR_INLINE fr_dot_inputs fr_dot_lanes(const int8_t *input, ptrdiff_t stride, int n,
                                     ptrdiff_t count) {
  (void)stride, (void)n, (void)count;
  return *input;
}

FR_INLINE fr_i32v fr_dot(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) { return sums + x * w; }

#define FR_BYTES 1
typedef int8_t fr_bytes;

#define fr_splat_bytes(x) ((fr_bytes)(x))
#define fr_load_bytes(from, count) (*(from))
#define fr_store_bytes(to, count, x) (*(to) = (x))

FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  return (fr_bytes)((is_unsigned ? (uint8_t)a > (uint8_t)b : a > b) ? a : b);
}

#endif
