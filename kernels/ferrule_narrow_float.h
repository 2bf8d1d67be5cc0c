/* Conversions between float and the narrower formats, which are held as integers. Rounding is to
 * nearest, ties to even, and does not saturate. A NaN keeps its sign but not its payload. */
#ifndef FERRULE_NARROW_FLOAT_H
#define FERRULE_NARROW_FLOAT_H

#include "ferrule_vector.h"

#define FR_F32_FRACTION_BITS 23
#define FR_F16_FRACTION_BITS 10
#define FR_F32_BIAS 127
#define FR_F32_INFINITY 0x7f800000
#define FR_F32_NAN 0x7fc00000

/* The last three fields are codes without their sign. */
typedef struct fr_float_format {
  int32_t bits, fraction_bits, bias;
  int32_t largest;  /* finite value */
  int32_t overflow; /* infinity if there is one, otherwise NaN, otherwise `largest` */
  int32_t nan;      /* the sign bit itself where negative zero stands for NaN */
} fr_float_format;

FR_INLINE float fr_power_of_two(int32_t exponent) {
  return fr_from_bits_f32((exponent + FR_F32_BIAS) << FR_F32_FRACTION_BITS);
}

/* Drops the payload of a NaN, which a conversion instruction would keep. */
FR_INLINE fr_f32v fr_plain_nan(fr_f32v x) {
  if (FR_LIKELY(!fr_any_lane(x != x))) /* NOLINT(misc-redundant-expression) */
    return x;
  const fr_f32v nan = fr_with_sign_of(x, FR_AS_F32(fr_splat_i32(FR_F32_NAN)));
  return fr_select_f32((FR_AS_I32(x) & INT32_MAX) > FR_F32_INFINITY, nan, x);
}

FR_INLINE fr_f32v fr_decode_float(fr_float_format f, fr_i32v code) {
  const int32_t sign = 1 << (f.bits - 1);
  const fr_i32v magnitude = code & (sign - 1);
#ifdef fr_f16_to_f32
  if (f.fraction_bits == FR_F16_FRACTION_BITS)
    return fr_plain_nan(fr_f16_to_f32(code));
#endif
  fr_i32v result = (magnitude << (FR_F32_FRACTION_BITS - f.fraction_bits)) +
                   ((FR_F32_BIAS - f.bias) << FR_F32_FRACTION_BITS);
  /* With a float's own exponent, subnormals, infinity and NaN are already in place. */
  if (f.bias != FR_F32_BIAS) {
    const fr_f32v subnormal = fr_to_f32(magnitude) * fr_power_of_two(1 - f.bias - f.fraction_bits);
    result = fr_select_i32(magnitude < (1 << f.fraction_bits), FR_AS_I32(subnormal), result);
    result = fr_select_i32(magnitude > f.largest, fr_splat_i32(FR_F32_NAN), result);
    if (f.overflow != f.nan && f.overflow != f.largest)
      result = fr_select_i32(magnitude == f.overflow, fr_splat_i32(FR_F32_INFINITY), result);
    if (f.overflow == sign)
      result = fr_select_i32((code & (2 * sign - 1)) == sign, fr_splat_i32(FR_F32_NAN), result);
  }
  return FR_AS_F32(result | FR_SIGNED(FR_UNSIGNED(code & sign) << (32 - f.bits)));
}

FR_INLINE fr_i32v fr_encode_float(fr_float_format f, fr_f32v x) {
  const int32_t sign_bit = 1 << (f.bits - 1);
#ifdef fr_f32_to_f16
  if (f.fraction_bits == FR_F16_FRACTION_BITS)
    return fr_f32_to_f16(fr_plain_nan(x));
#endif
  const int32_t dropped = FR_F32_FRACTION_BITS - f.fraction_bits;
  const fr_i32v magnitude = FR_AS_I32(x) & INT32_MAX;
  fr_i32v sign = (FR_AS_I32(x) >> 31) & sign_bit;
  /* Just under a half, and one more for an odd result, so that ties go to even. */
  const fr_i32v half = ((magnitude >> dropped) & 1) + ((1 << (dropped - 1)) - 1);
  fr_i32v code = FR_SIGNED((FR_UNSIGNED(magnitude) + FR_UNSIGNED(half)) >> dropped) -
                 ((FR_F32_BIAS - f.bias) << f.fraction_bits);
  if (f.bias != FR_F32_BIAS) {
    /* The last bit of this float is worth one subnormal step, so adding it does the rounding. */
    const float grid = fr_power_of_two(1 - f.bias + dropped);
    const fr_i32v steps = FR_AS_I32(FR_AS_F32(magnitude) + grid) - fr_bits_of_f32(grid);
    code = fr_select_i32(magnitude < fr_bits_of_f32(fr_power_of_two(1 - f.bias)), steps, code);
    code = fr_select_i32(code > f.largest, fr_splat_i32(f.overflow), code);
  }
  if (f.overflow == sign_bit)
    sign = fr_select_i32(code == 0, code, sign);
  /* A format without NaN gives the zero of the opposite sign, as ml_dtypes does. */
  if (f.overflow == f.largest)
    return fr_select_i32(magnitude > FR_F32_INFINITY, sign ^ sign_bit, code | sign);
  return fr_select_i32(magnitude > FR_F32_INFINITY, fr_splat_i32(f.nan), code) | sign;
}

/* E8M0 is an exponent alone: no sign, no zero, and ties go up. */
FR_INLINE fr_f32v fr_from_f8E8M0FNU(fr_i32v code) {
  const fr_i32v exponent = code & 0xff;
  const fr_i32v result = fr_select_i32(exponent == 0, fr_splat_i32(0x400000), exponent << 23);
  return FR_AS_F32(fr_select_i32(exponent == 0xff, fr_splat_i32(FR_F32_NAN), result));
}

FR_INLINE fr_i32v fr_to_f8E8M0FNU(fr_f32v x) {
  const fr_i32v bits = FR_AS_I32(x);
  const fr_i32v nearest = ((bits >> 22) + 1) >> 1;
  const fr_i32v code = fr_select_i32(bits < 0x600000, fr_splat_i32(0), nearest);
  return fr_select_i32((bits <= 0) | (code > 0xff), fr_splat_i32(0xff), code);
}

/* The float next to `x` whose last bit is set, unless `x` is a float. Rounding that to a narrow
 * format gives what rounding `x` would, where the nearest float could land on a tie. */
FR_INLINE float fr_round_to_odd(double x) {
  const float nearest = (float)x;
  if (isnan(x) || nearest == x)
    return nearest;
  return fr_from_bits_f32((fr_bits_of_f32(nearest) - (fabs(nearest) > fabs(x))) | 1);
}

#define FR_DEFINE_SCALAR_CONVERSIONS(name, stored)                                                 \
  FR_INLINE float fr_from_##name##_scalar(stored code) {                                           \
    const fr_f32v x = fr_from_##name(fr_splat_i32(code));                                          \
    return FR_LANE(x, 0);                                                                          \
  }                                                                                                \
  FR_INLINE stored fr_to_##name##_scalar(float x) {                                                \
    const fr_i32v code = fr_to_##name(FR_AS_F32(fr_splat_i32(fr_bits_of_f32(x))));                 \
    return (stored)FR_LANE(code, 0);                                                               \
  }

#define FR_DEFINE_FORMAT(name, stored, ...)                                                        \
  FR_INLINE fr_f32v fr_from_##name(fr_i32v code) {                                                 \
    const fr_float_format format = {__VA_ARGS__};                                                  \
    return fr_decode_float(format, code);                                                          \
  }                                                                                                \
  FR_INLINE fr_i32v fr_to_##name(fr_f32v x) {                                                      \
    const fr_float_format format = {__VA_ARGS__};                                                  \
    return fr_encode_float(format, x);                                                             \
  }                                                                                                \
  FR_DEFINE_SCALAR_CONVERSIONS(name, stored)

FR_DEFINE_FORMAT(bf16, int16_t, 16, 7, 127, 0x7f7f, 0x7f80, 0x7fc0)
FR_DEFINE_FORMAT(f16, int16_t, 16, 10, 15, 0x7bff, 0x7c00, 0x7e00)
FR_DEFINE_FORMAT(f8E4M3FN, int8_t, 8, 3, 7, 0x7e, 0x7f, 0x7f)
FR_DEFINE_FORMAT(f8E4M3FNUZ, int8_t, 8, 3, 8, 0x7f, 0x80, 0x80)
FR_DEFINE_FORMAT(f8E5M2, int8_t, 8, 2, 15, 0x7b, 0x7c, 0x7e)
FR_DEFINE_FORMAT(f8E5M2FNUZ, int8_t, 8, 2, 16, 0x7f, 0x80, 0x80)
FR_DEFINE_FORMAT(f4E2M1FN, int8_t, 4, 1, 1, 0x7, 0x7, 0)
FR_DEFINE_SCALAR_CONVERSIONS(f8E8M0FNU, int8_t)

#endif
