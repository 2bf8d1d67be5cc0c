/* Vectors of FR_LANES 32-bit values. C's operators work on them, and a comparison gives a mask.
 * With one lane they are plain scalars, which any C99 compiler takes. */
#ifndef FERRULE_TYPES_H
#define FERRULE_TYPES_H

#include "ferrule_scalar.h"

#ifndef FR_LANES
#define FR_LANES 1
#endif

#if FR_LANES == 1
typedef float fr_f32v;
typedef int32_t fr_i32v;
typedef uint32_t fr_u32v;
#define FR_LANE(vector, lane) (vector)
#define FR_AS_I32(x) fr_bits_of_f32(x)
#define FR_AS_F32(x) fr_from_bits_f32(x)
#define FR_SIGNED(x) ((fr_i32v)(x))
#define FR_UNSIGNED(x) ((fr_u32v)(x))
#elif defined(__TI_COMPILER_VERSION__)
/* The C7x's own vectors of eight lanes, which cannot be cast to one another. TI's toolchain takes
 * the sources as C++. */
#include <c7x.h>
typedef __float8 fr_f32v;
typedef __int8 fr_i32v;
typedef __uint8 fr_u32v;
FR_INLINE float &fr_lane(const fr_f32v &vector, int lane) { return ((float *)&vector)[lane]; }
FR_INLINE int32_t &fr_lane(const fr_i32v &vector, int lane) { return ((int32_t *)&vector)[lane]; }
#define FR_LANE(vector, lane) fr_lane(vector, lane)
#define FR_AS_I32(x) __as_int8(x)
#define FR_AS_F32(x) __as_float8(x)
#define FR_SIGNED(x) __as_int8(x)
#define FR_UNSIGNED(x) __as_uint8(x)
#else
typedef float fr_f32v __attribute__((vector_size(4 * FR_LANES)));
typedef int32_t fr_i32v __attribute__((vector_size(4 * FR_LANES)));
typedef uint32_t fr_u32v __attribute__((vector_size(4 * FR_LANES)));
#define FR_LANE(vector, lane) (vector)[lane]
#define FR_AS_I32(x) ((fr_i32v)(x))
#define FR_AS_F32(x) ((fr_f32v)(x))
#define FR_SIGNED(x) ((fr_i32v)(x))
#define FR_UNSIGNED(x) ((fr_u32v)(x))
#endif

#if FR_LANES > 1 && defined(__TI_COMPILER_VERSION__)
FR_INLINE fr_i32v fr_splat_i32(int32_t x) { return fr_i32v(x); }
FR_INLINE fr_f32v fr_splat_f32(float x) { return fr_f32v(x); }
#else
FR_INLINE fr_i32v fr_splat_i32(int32_t x) {
  const fr_i32v zero = {0};
  return x - zero;
}

/* Subtracting zero keeps the sign of a zero, where adding it would not. */
FR_INLINE fr_f32v fr_splat_f32(float x) {
  const fr_f32v zero = {0};
  return x - zero;
}
#endif

FR_INLINE fr_i32v fr_lane_numbers(void) {
  fr_i32v numbers = fr_splat_i32(0);
  FR_UNROLL
  for (int lane = 0; lane < FR_LANES; ++lane)
    FR_LANE(numbers, lane) = lane;
  return numbers;
}

/* Defines a strided load of `count` elements of C type `stored`, read as `meant`. */
#define FR_DEFINE_GATHER(name, suffix, stored, meant)                                              \
  FR_INLINE fr_##suffix##v name(const stored *from, ptrdiff_t stride, ptrdiff_t count) {           \
    fr_##suffix##v x = fr_splat_##suffix(0);                                                       \
    FR_UNROLL                                                                                      \
    for (int lane = 0; lane < FR_LANES; ++lane)                                                    \
      if (lane < count)                                                                            \
        FR_LANE(x, lane) = (meant)from[lane * stride];                                             \
    return x;                                                                                      \
  }

#define FR_DEFINE_SCATTER(name, vector, stored)                                                    \
  FR_INLINE void name(stored *to, ptrdiff_t stride, ptrdiff_t count, vector x) {                   \
    FR_UNROLL                                                                                      \
    for (int lane = 0; lane < FR_LANES; ++lane)                                                    \
      if (lane < count)                                                                            \
        to[lane * stride] = (stored)FR_LANE(x, lane);                                              \
  }

FR_DEFINE_GATHER(fr_pick_i32, i32, int32_t, int32_t)
FR_DEFINE_GATHER(fr_pick_f32, f32, float, float)
FR_DEFINE_GATHER(fr_pick_i16, i32, int16_t, int16_t)
FR_DEFINE_GATHER(fr_pick_u16, i32, int16_t, uint16_t)
FR_DEFINE_GATHER(fr_pick_i8, i32, int8_t, int8_t)
FR_DEFINE_GATHER(fr_pick_u8, i32, int8_t, uint8_t)
FR_DEFINE_SCATTER(fr_place_i32, fr_i32v, int32_t)
FR_DEFINE_SCATTER(fr_place_f32, fr_f32v, float)
FR_DEFINE_SCATTER(fr_place_i16, fr_i32v, int16_t)
FR_DEFINE_SCATTER(fr_place_i8, fr_i32v, int8_t)

#endif
