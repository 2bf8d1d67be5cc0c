/* `nn.rescale`: TensorFlow Lite's change of scale, in integers. Each function gives
 * clamp(x * multiplier / 2^(31 + shift) + zero_point, min, max). The product over 2^31 is rounded
 * with ties upwards, and that over 2^shift with ties away from zero.
 *
 * The `normal` ones need a multiplier of at least 2^30 and a shift of at least 1. An instruction
 * set may define fr_rescale_normal as a macro for a faster function. */
#ifndef FERRULE_RESCALE_H
#define FERRULE_RESCALE_H

#include "ferrule_vector.h"

FR_INLINE int32_t fr_saturate(int32_t x, int32_t min, int32_t max) {
#if defined(__GNUC__) && defined(__ARM_FEATURE_SAT)
  if (min == INT8_MIN && max == INT8_MAX) {
    __asm__("ssat %0, #8, %1" : "=r"(x) : "r"(x) : "cc");
    return x;
  }
#endif
  x = x < min ? min : x;
  return x > max ? max : x;
}

FR_INLINE int32_t fr_add_wrapping(int32_t a, int32_t b) {
  return (int32_t)((uint32_t)a + (uint32_t)b);
}

FR_INLINE int32_t fr_high_product(int32_t x, int32_t multiplier) {
  return (int32_t)(((int64_t)x * multiplier + (1 << 30)) >> 31);
}

/* The same from products of halves, for a positive multiplier. */
#define FR_DEFINE_HIGH_PRODUCT(name, type, unsigned_type, to_signed, to_unsigned)                  \
  FR_INLINE type name(type x, type multiplier) {                                                   \
    const type high = x >> 16, upper = multiplier >> 16, lower = multiplier & 0xffff;              \
    const unsigned_type low = to_unsigned(x & 0xffff);                                             \
    const unsigned_type rest =                                                                     \
        low * to_unsigned(upper) + ((low * to_unsigned(lower)) >> 16) + (1 << 14);                 \
    return 2 * high * upper +                                                                      \
           (to_signed(rest >> 15) + ((high * lower + to_signed(rest & 0x7fff)) >> 15));            \
  }
FR_DEFINE_HIGH_PRODUCT(fr_high_product_of_halves, int32_t, uint32_t, (int32_t), (uint32_t))
FR_DEFINE_HIGH_PRODUCT(fr_high_product_of_lanes, fr_i32v, fr_u32v, FR_SIGNED, FR_UNSIGNED)

FR_INLINE int32_t fr_rescale_scalar(int32_t x, int32_t multiplier, int32_t shift,
                                    int32_t zero_point, int32_t min, int32_t max) {
  const int32_t y = fr_high_product(x, multiplier), mask = (int32_t)((1u << (shift & 31)) - 1);
  const int32_t rounded = (y >> (shift & 31)) + ((y & mask) > (mask >> 1) + (y < 0));
  return fr_saturate(fr_add_wrapping(rounded, zero_point), min, max);
}

FR_INLINE int32_t fr_rescale_normal_scalar(int32_t x, int32_t multiplier, int32_t shift,
                                           int32_t zero_point, int32_t min, int32_t max) {
  int32_t y;
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)
  /* Twice the multiplier reads as 2^32 less than it is, which adding x makes up for. */
  __asm__("smmlar %0, %1, %2, %1" : "=r"(y) : "r"(x), "r"((uint32_t)multiplier << 1));
#elif defined(__thumb__) && !defined(__thumb2__)
  y = fr_high_product_of_halves(x, multiplier);
#else
  y = fr_high_product(x, multiplier);
#endif
  /* After a ReLU it does not matter which way a negative tie goes. */
  if (min < zero_point)
    y += y >> 31;
#if defined(__GNUC__) && defined(__thumb2__)
  /* The carry is the last bit that was shifted out. */
  __asm__("asrs %0, %0, %1\n\tadc %0, %0, %2" : "+&r"(y) : "rI"(shift), "rI"(zero_point) : "cc");
#else
  y = fr_add_wrapping(((y >> (shift - 1)) + 1) >> 1, zero_point);
#endif
  return fr_saturate(y, min, max);
}

/* One rounding, with ties upwards, of x * multiplier / 2^shift. */
FR_INLINE int32_t fr_rescale_wide_scalar(int64_t x, int32_t multiplier, int32_t shift,
                                         int32_t zero_point, int32_t min, int32_t max) {
  const uint64_t product = (uint64_t)x * (uint64_t)multiplier + (UINT64_C(1) << (shift & 63)) / 2;
  return fr_saturate(fr_add_wrapping((int32_t)((int64_t)product >> (shift & 63)), zero_point), min,
                     max);
}

FR_INLINE fr_i32v fr_rescale(fr_i32v x, fr_i32v multiplier, fr_i32v shift, int32_t zero_point,
                             int32_t min, int32_t max) {
  for (int lane = 0; lane < FR_LANES; ++lane)
    FR_LANE(x, lane) = fr_rescale_scalar(FR_LANE(x, lane), FR_LANE(multiplier, lane),
                                         FR_LANE(shift, lane), zero_point, min, max);
  return x;
}

#ifndef fr_rescale_normal
/* A lane past the last channel has a shift of zero, so the shift is masked. */
FR_INLINE fr_i32v fr_rescale_normal(fr_i32v x, fr_i32v multiplier, fr_i32v shift,
                                    int32_t zero_point, int32_t min, int32_t max) {
  const fr_i32v low = fr_splat_i32(min), high = fr_splat_i32(max);
  fr_i32v y = fr_high_product_of_lanes(x, multiplier);
  if (min < zero_point)
    y += y >> 31;
  y = (((y >> ((shift - 1) & 31)) + 1) >> 1) + zero_point;
  return fr_min_i32(fr_max_i32(y, low), high);
}
#endif

#endif
