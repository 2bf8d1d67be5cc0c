/* The vector operations that are the same on every instruction set. It follows an instruction set's
 * header, which defines:
 *
 *   fr_load_{f32,i8,u8,i16,u16}(from, count), fr_store_{f32,i8,i16}(to, count, x)
 *       touch only `count` elements; the other lanes load as zero
 *   fr_fma(a, b, c)                     a * b + c, fused where that is faster
 *   fr_at_least(x, b), fr_at_most(x, b) keep the NaN of x; b is not NaN
 *   fr_clamp(x, low, high)              NaN gives low
 *   fr_round_to_i32(x), fr_to_f32(x), fr_sqrt(x)
 *
 * It may also define whatever stands under #ifndef here, as a macro for a faster function. */
#ifndef FERRULE_VECTOR_H
#define FERRULE_VECTOR_H

#include "ferrule_types.h"

FR_INLINE fr_i32v fr_load_i32(const int32_t *from, ptrdiff_t count) {
  return FR_AS_I32(fr_load_f32((const float *)(const void *)from, count));
}

FR_INLINE void fr_store_i32(int32_t *to, ptrdiff_t count, fr_i32v x) {
  fr_store_f32((float *)(void *)to, count, FR_AS_F32(x));
}

#ifndef fr_gather_f32
#define fr_gather_f32 fr_pick_f32
#endif
#ifndef fr_scatter_f32
#define fr_scatter_f32 fr_place_f32
#define fr_gather_i8 fr_pick_i8
#define fr_gather_u8 fr_pick_u8
#define fr_scatter_i8 fr_place_i8
#endif
#ifndef fr_gather_i32
#define fr_gather_i32 fr_pick_i32
#define fr_gather_i16 fr_pick_i16
#define fr_gather_u16 fr_pick_u16
#define fr_scatter_i32 fr_place_i32
#define fr_scatter_i16 fr_place_i16
#endif

#ifndef fr_div
#define fr_div(a, b) ((a) / (b))
#endif

/* Integers wrap, so these are made unsigned, where C defines that. */
#define fr_add_i32(a, b) FR_SIGNED(FR_UNSIGNED(a) + FR_UNSIGNED(b))
#define fr_sub_i32(a, b) FR_SIGNED(FR_UNSIGNED(a) - FR_UNSIGNED(b))
#define fr_mul_i32(a, b) FR_SIGNED(FR_UNSIGNED(a) * FR_UNSIGNED(b))
#define fr_shl_i32(a, b) FR_SIGNED(FR_UNSIGNED(a) << FR_UNSIGNED(b))

#ifndef fr_lookup
FR_INLINE fr_i32v fr_lookup(const uint8_t *table, fr_i32v x) {
  FR_UNROLL
  for (int lane = 0; lane < FR_LANES; ++lane)
    FR_LANE(x, lane) = table[FR_LANE(x, lane) & 0xff];
  return x;
}
#endif

#ifndef fr_select_i32
FR_INLINE fr_i32v fr_select_i32(fr_i32v mask, fr_i32v yes, fr_i32v no) {
#if FR_LANES == 1
  return mask ? yes : no;
#else
  return (mask & yes) | (~mask & no);
#endif
}
#endif

FR_INLINE fr_f32v fr_select_f32(fr_i32v mask, fr_f32v yes, fr_f32v no) {
  return FR_AS_F32(fr_select_i32(mask, FR_AS_I32(yes), FR_AS_I32(no)));
}

#ifndef fr_max_i32
FR_INLINE fr_i32v fr_max_i32(fr_i32v a, fr_i32v b) { return fr_select_i32(a > b, a, b); }
FR_INLINE fr_i32v fr_min_i32(fr_i32v a, fr_i32v b) { return fr_select_i32(a < b, a, b); }
#endif

FR_INLINE fr_f32v fr_abs(fr_f32v x) { return FR_AS_F32(FR_AS_I32(x) & INT32_MAX); }

/* `magnitude`, which is not negative, with the sign of `x`. */
FR_INLINE fr_f32v fr_with_sign_of(fr_f32v x, fr_f32v magnitude) {
  return FR_AS_F32(FR_AS_I32(magnitude) | (FR_AS_I32(x) & INT32_MIN));
}

/* NaN if either operand is. */
#ifndef fr_max_f32
FR_INLINE fr_f32v fr_max_f32(fr_f32v a, fr_f32v b) {
  return fr_select_f32((a > b) | (a != a), a, b); /* NOLINT(misc-redundant-expression) */
}
#endif

#ifndef fr_min_f32
FR_INLINE fr_f32v fr_min_f32(fr_f32v a, fr_f32v b) { return -fr_max_f32(-a, -b); }
#endif

/* A mask of the first `count` lanes. */
#ifndef fr_lane_mask
FR_INLINE fr_i32v fr_lane_mask(ptrdiff_t count) {
  return fr_lane_numbers() < fr_splat_i32((int32_t)count);
}
#endif

/* Exchanges lanes that lie `distance` apart. */
#ifndef fr_swap_lanes
FR_INLINE fr_f32v fr_swap_lanes(fr_f32v x, int distance) {
  fr_f32v swapped = x;
  (void)distance; /* with one lane there is nothing to exchange */
  FR_UNROLL
  for (int lane = 0; lane < FR_LANES; ++lane)
    FR_LANE(swapped, lane) = FR_LANE(x, lane ^ distance);
  return swapped;
}
#endif

/* Defines a function that combines all lanes, as a tree. `combined` is an expression in x and y. */
#define FR_DEFINE_REDUCTION(name, scalar, vector, swap, combined)                                  \
  FR_INLINE scalar name(vector x) {                                                                \
    FR_UNROLL                                                                                      \
    for (int level = 0; level < 4; ++level) {                                                      \
      if (FR_LANES >> level > 1) {                                                                 \
        const vector y = swap(x, 1 << level);                                                      \
        x = combined;                                                                              \
      }                                                                                            \
    }                                                                                              \
    return FR_LANE(x, 0);                                                                          \
  }
#define fr_swap_integers(x, distance) FR_AS_I32(fr_swap_lanes(FR_AS_F32(x), distance))
FR_DEFINE_REDUCTION(fr_reduce_add, float, fr_f32v, fr_swap_lanes, x + y)
FR_DEFINE_REDUCTION(fr_reduce_mul, float, fr_f32v, fr_swap_lanes, (x) * (y))
FR_DEFINE_REDUCTION(fr_reduce_maximumf, float, fr_f32v, fr_swap_lanes, fr_max_f32(x, y))
FR_DEFINE_REDUCTION(fr_reduce_minimumf, float, fr_f32v, fr_swap_lanes, fr_min_f32(x, y))
FR_DEFINE_REDUCTION(fr_reduce_add_i32, int32_t, fr_i32v, fr_swap_integers, fr_add_i32(x, y))
FR_DEFINE_REDUCTION(fr_reduce_maxsi_i32, int32_t, fr_i32v, fr_swap_integers, fr_max_i32(x, y))
FR_DEFINE_REDUCTION(fr_reduce_minsi_i32, int32_t, fr_i32v, fr_swap_integers, fr_min_i32(x, y))

/* Whether any lane of a mask is set. */
#ifndef fr_any_lane
#define fr_any_lane(mask) (fr_reduce_add_i32(mask) != 0)
#endif

/* Rounds towards zero, and wraps as fr_to_integer does. */
FR_INLINE fr_i32v fr_to_i32(fr_f32v x) {
  fr_i32v whole = fr_splat_i32(0);
#if defined(FR_TRUNCATES_TO_LEAST)
  whole = fr_truncate_in_range(x);
  if (FR_LIKELY(!fr_any_lane(whole == INT32_MIN)))
    return whole;
#elif defined(fr_truncate_in_range)
  if (FR_LIKELY(!fr_any_lane((fr_abs(x) < 2147483648.0f) == 0)))
    return fr_truncate_in_range(x);
#endif
  for (int lane = 0; lane < FR_LANES; ++lane)
    FR_LANE(whole, lane) = (int32_t)fr_to_integer(FR_LANE(x, lane));
  return whole;
}

/* Defines a load of `count` elements that each have an offset of their own. Padding and shifted
 * windows mostly ask for neighbours, which one plain load brings. */
#define FR_DEFINE_FETCH(suffix, lanes, stored, meant)                                              \
  FR_INLINE fr_##lanes##v fr_fetch_##suffix(const stored *from, fr_i32v offsets,                   \
                                            ptrdiff_t count) {                                     \
    const fr_i32v starts = fr_sub_i32(offsets, fr_lane_numbers());                                 \
    fr_##lanes##v x = fr_splat_##lanes(0);                                                         \
    if (count == FR_LANES && !fr_any_lane(starts != fr_splat_i32(FR_LANE(offsets, 0))))            \
      return fr_load_##suffix(from + FR_LANE(offsets, 0), FR_LANES);                               \
    FR_UNROLL                                                                                      \
    for (int lane = 0; lane < FR_LANES; ++lane)                                                    \
      if (lane < count)                                                                            \
        FR_LANE(x, lane) = (meant)from[FR_LANE(offsets, lane)];                                    \
    return x;                                                                                      \
  }
#if FR_LANES > 1 && !defined(__TI_COMPILER_VERSION__)
FR_DEFINE_FETCH(f32, f32, float, float)
FR_DEFINE_FETCH(i32, i32, int32_t, int32_t)
FR_DEFINE_FETCH(u16, i32, int16_t, uint16_t)
FR_DEFINE_FETCH(u8, i32, int8_t, uint8_t)
#endif

#ifndef fr_roundeven
FR_INLINE fr_f32v fr_roundeven(fr_f32v x) {
  const float integral = 8388608.0f; /* no float from here on has a fraction */
  const fr_f32v magnitude = fr_abs(x);
  const fr_f32v shifted = magnitude + integral;
  return fr_select_f32(magnitude < integral, fr_with_sign_of(x, shifted - integral), x);
}

FR_INLINE fr_f32v fr_floor(fr_f32v x) {
  const fr_f32v nearest = fr_roundeven(x);
  return fr_select_f32(nearest > x, nearest - 1.0f, nearest);
}
#endif

FR_INLINE fr_f32v fr_ceil(fr_f32v x) { return -fr_floor(-x); }

FR_INLINE fr_i32v fr_round_saturate(fr_f32v x, int32_t zero_point, int32_t min, int32_t max) {
  const fr_f32v low = fr_splat_f32((float)(min - zero_point));
  const fr_f32v high = fr_splat_f32((float)(max - zero_point));
  return fr_round_to_i32(fr_clamp(x, low, high)) + zero_point;
}

#endif
