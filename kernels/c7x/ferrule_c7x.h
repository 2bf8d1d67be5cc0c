/* The C7x: eight 32-bit lanes. TI's compiler gets its own vector types and conversions, and any
 * other compiler the same operations one lane at a time. */
#ifndef FERRULE_C7X_H
#define FERRULE_C7X_H

#include "ferrule_lanes.h"

#if defined(__TI_COMPILER_VERSION__)
/* Only whole vectors are moved at once, so nothing past a buffer's end is touched. */
#define FR_DEFINE_WIDENING_LOAD(suffix, stored, narrow)                                            \
  FR_INLINE fr_i32v fr_widen_##suffix(const stored *FR_RESTRICT from, ptrdiff_t count) {           \
    narrow x;                                                                                      \
    if (count != FR_LANES)                                                                         \
      return fr_pick_##suffix(from, 1, count);                                                     \
    memcpy(&x, from, sizeof x);                                                                    \
    return __convert_int8(x);                                                                      \
  }

#define FR_DEFINE_NARROWING_STORE(suffix, stored, narrow, convert)                                 \
  FR_INLINE void fr_narrow_##suffix(stored *FR_RESTRICT to, ptrdiff_t count, fr_i32v x) {          \
    const narrow packed = convert(x);                                                              \
    memcpy(to, &packed, (size_t)count * sizeof *to);                                               \
  }

FR_DEFINE_WIDENING_LOAD(i8, int8_t, __char8)
FR_DEFINE_WIDENING_LOAD(u8, int8_t, __uchar8)
FR_DEFINE_WIDENING_LOAD(i16, int16_t, __short8)
FR_DEFINE_WIDENING_LOAD(u16, int16_t, __ushort8)
FR_DEFINE_NARROWING_STORE(i8, int8_t, __char8, __convert_char8)
FR_DEFINE_NARROWING_STORE(i16, int16_t, __short8, __convert_short8)

#undef fr_load_i8
#undef fr_load_u8
#undef fr_load_i16
#undef fr_load_u16
#undef fr_store_i8
#undef fr_store_i16
#define fr_load_i8 fr_widen_i8
#define fr_load_u8 fr_widen_u8
#define fr_load_i16 fr_widen_i16
#define fr_load_u16 fr_widen_u16
#define fr_store_i8 fr_narrow_i8
#define fr_store_i16 fr_narrow_i16
#define fr_to_f32 __convert_float8
#endif

/* One product a lane in each step. */
typedef int8_t fr_dot_weight;
typedef fr_i32v fr_dot_inputs;
typedef fr_i32v fr_dot_weights;

#define fr_dot_load(weights) fr_load_i8(weights, FR_LANES)
#define fr_dot_splat(input) fr_splat_i32(*(input))
#define fr_dot_lanes(input, stride, n, count) ((void)(stride), (void)(n), fr_load_i8(input, count))
#define fr_dot(sums, x, w) ((sums) + (x) * (w))

/* Bytes are compared in 32-bit lanes too. */
#define FR_BYTES FR_LANES
typedef fr_i32v fr_bytes;

#define fr_splat_bytes fr_splat_i32
#define fr_load_bytes fr_load_i8
#define fr_store_bytes fr_store_i8

FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  const fr_i32v greater = is_unsigned ? (a & 0xff) > (b & 0xff) : a > b;
  return (greater & a) | (~greater & b);
}

#endif
