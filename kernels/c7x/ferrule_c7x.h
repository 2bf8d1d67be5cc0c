/* The C7x: vectors of 32 bytes. TI's compiler gets its own intrinsics, unless FR_PLAIN_LANES is
 * defined. Any other gets the same operations one lane at a time, with the same results. */
#ifndef FERRULE_C7X_H
#define FERRULE_C7X_H

#if defined(__TI_COMPILER_VERSION__) && !defined(FR_PLAIN_LANES)
#include "ferrule_c7x_arithmetic.h"
#else
#include "ferrule_lanes.h"
#include "ferrule_narrow_lanes.h"
#endif

/* One product a lane in each step. */
typedef int8_t fr_dot_weight;
typedef fr_i32v fr_dot_inputs;
typedef fr_i32v fr_dot_weights;

#define fr_dot_load(weights) fr_load_i8(weights, FR_LANES)
#define fr_dot_splat(input) fr_splat_i32(*(input))
#define fr_dot_lanes(input, stride, n, count) ((void)(stride), (void)(n), fr_load_i8(input, count))
#define fr_dot(sums, x, w) ((sums) + (x) * (w))

#define FR_BYTES (4 * FR_LANES)
typedef fr_i8v fr_bytes;

#define fr_splat_bytes fr_splat_i8
#define fr_load_bytes fr_load_i8v
#define fr_store_bytes fr_store_i8v

FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  return is_unsigned ? fr_max_u8(a, b) : fr_max_i8(a, b);
}

#endif
