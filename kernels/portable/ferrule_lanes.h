/* The operations that ferrule_vector.h asks of an instruction set, as plain C on each lane. */
#ifndef FERRULE_LANES_H
#define FERRULE_LANES_H

#if defined(FR_LANES) && FR_LANES > 1
/* These vectors never cross a function's boundary, so how they would be passed does not matter. */
#pragma GCC diagnostic ignored "-Wpsabi"
#endif

#include "ferrule_types.h"

#define FR_END_KERNELS

FR_INLINE fr_f32v fr_load_f32(const float *from, ptrdiff_t count) {
  fr_f32v x = fr_splat_f32(0);
  memcpy(&x, from, (size_t)count * sizeof *from);
  return x;
}

FR_INLINE void fr_store_f32(float *to, ptrdiff_t count, fr_f32v x) {
  memcpy(to, &x, (size_t)count * sizeof *to);
}

#define fr_load_i8(from, count) fr_pick_i8(from, 1, count)
#define fr_load_u8(from, count) fr_pick_u8(from, 1, count)
#define fr_load_i16(from, count) fr_pick_i16(from, 1, count)
#define fr_load_u16(from, count) fr_pick_u16(from, 1, count)
#define fr_store_i8(to, count, x) fr_place_i8(to, 1, count, x)
#define fr_store_i16(to, count, x) fr_place_i16(to, 1, count, x)

FR_INLINE fr_f32v fr_fma(fr_f32v a, fr_f32v b, fr_f32v c) {
#if FR_LANES == 1 && defined(__FP_FAST_FMAF)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

#define FR_EACH_LANE(result, expression)                                                           \
  for (int lane = 0; lane < FR_LANES; ++lane)                                                      \
  FR_LANE(result, lane) = (expression)

FR_INLINE fr_f32v fr_at_least(fr_f32v x, fr_f32v b) {
  FR_EACH_LANE(x, FR_LANE(x, lane) < FR_LANE(b, lane) ? FR_LANE(b, lane) : FR_LANE(x, lane));
  return x;
}

FR_INLINE fr_f32v fr_at_most(fr_f32v x, fr_f32v b) {
  FR_EACH_LANE(x, FR_LANE(x, lane) > FR_LANE(b, lane) ? FR_LANE(b, lane) : FR_LANE(x, lane));
  return x;
}

FR_INLINE fr_f32v fr_clamp(fr_f32v x, fr_f32v low, fr_f32v high) {
  FR_EACH_LANE(x, FR_LANE(x, lane) > FR_LANE(low, lane) ? FR_LANE(x, lane) : FR_LANE(low, lane));
  return fr_at_most(x, high);
}

FR_INLINE fr_i32v fr_round_to_i32(fr_f32v x) {
  return FR_AS_I32(x + FR_ROUNDING_BIAS) - FR_ROUNDING_BIAS_BITS;
}

FR_INLINE fr_f32v fr_to_f32(fr_i32v x) {
  fr_f32v result = fr_splat_f32(0);
  FR_EACH_LANE(result, (float)FR_LANE(x, lane));
  return result;
}

#define fr_div fr_div_each_lane
FR_INLINE fr_f32v fr_div_each_lane(fr_f32v x, fr_f32v y) {
  FR_EACH_LANE(x, FR_LANE(x, lane) / FR_LANE(y, lane));
  return x;
}

FR_INLINE fr_f32v fr_sqrt(fr_f32v x) {
  FR_EACH_LANE(x, sqrtf(FR_LANE(x, lane)));
  return x;
}

#endif
