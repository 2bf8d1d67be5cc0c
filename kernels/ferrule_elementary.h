/* Logarithms, powers, and the circular and hyperbolic functions on vectors, to about 1e-6. Each
 * polynomial is a minimax fit of the relative error, on the range that its comment gives. */
#ifndef FERRULE_ELEMENTARY_H
#define FERRULE_ELEMENTARY_H

#include "ferrule_math.h"

#define FR_LN2 0.693147181f
#define FR_HALF_PI 1.57079633f

/* A positive float as `mantissa * 2^exponent`, with the mantissa between the roots of 1/2 and 2. */
typedef struct fr_binary_form {
  fr_f32v mantissa, exponent;
} fr_binary_form;

FR_INLINE fr_binary_form fr_split_binary(fr_f32v x) {
  const fr_i32v root_half = fr_splat_i32(0x3f3504f3);
  const fr_i32v is_subnormal = x < 1.17549435e-38f;
  const fr_i32v bits = FR_AS_I32(fr_select_f32(is_subnormal, x * 8388608.0f, x));
  const fr_i32v offset = fr_sub_i32(bits, root_half);
  const fr_f32v scaled_by = fr_select_f32(is_subnormal, fr_splat_f32(23.0f), fr_splat_f32(0.0f));
  const fr_binary_form parts = {FR_AS_F32((offset & 0x7fffff) + root_half),
                                fr_to_f32(offset >> 23) - scaled_by};
  return parts;
}

FR_INLINE fr_f32v fr_log(fr_f32v x) {
  /* (log(1 + f) - f) / f^2, over the mantissas. */
  const float fit[] = {-4.999999e-1f,  3.333395e-1f,  -2.5001755e-1f, 1.9962072e-1f,
                       -1.6570508e-1f, 1.4917974e-1f, -1.4307521e-1f, 8.734841e-2f};
  const fr_binary_form parts = fr_split_binary(x);
  const fr_f32v f = parts.mantissa - 1.0f;
  const fr_f32v usual = fr_times_plus(parts.exponent, fr_splat_f32(FR_LN2),
                                      fr_times_plus(f * f, FR_POLYNOMIAL(f, fit), f));
  const fr_f32v rest = fr_select_f32(x == 0.0f, fr_splat_f32(-INFINITY), fr_splat_f32(NAN));
  return fr_select_f32(x > 0.0f, fr_select_f32(x < INFINITY, usual, x), rest);
}

/* The quotient makes up for what rounding 1 + x lost. */
FR_INLINE fr_f32v fr_log1p(fr_f32v x) {
  const fr_f32v u = x + 1.0f, rough = fr_log(u);
  const fr_f32v fine = rough + fr_div(x - (u - 1.0f), u);
  return fr_with_sign_of(x, fr_abs(fr_select_f32(fr_abs(rough) < INFINITY, fine, rough)));
}

FR_INLINE fr_f32v fr_expm1(fr_f32v x) {
  /* (exp(x) - 1 - x) / x^2, within 0.7 of zero. */
  const float fit[] = {5.000003e-1f, 1.6666646e-1f, 4.166173e-2f,
                       8.334292e-3f, 1.4098192e-3f, 1.9855326e-4f};
  const fr_f32v near_zero = x * fr_times_plus(x, FR_POLYNOMIAL(x, fit), fr_splat_f32(1.0f));
  return fr_select_f32(fr_abs(x) < 0.7f, near_zero, fr_exp(x) - 1.0f);
}

/* Both square exp(x / 2), which is finite wherever their result is. */
FR_INLINE fr_f32v fr_cosh(fr_f32v x) {
  const fr_f32v root = fr_exp(fr_abs(x) * 0.5f), half = root * 0.5f * root;
  return fr_at_least(half + fr_div(fr_splat_f32(0.25f), half), fr_splat_f32(1.0f));
}

FR_INLINE fr_f32v fr_sinh(fr_f32v x) {
  const float series[] = {1.0f, 1.0f / 6, 1.0f / 120, 1.0f / 5040, 1.0f / 362880};
  const fr_f32v a = fr_abs(x), root = fr_exp(a * 0.5f), half = root * 0.5f * root;
  const fr_f32v formula = half - fr_div(fr_splat_f32(0.25f), half);
  return fr_with_sign_of(x, fr_select_f32(a < 1.0f, a * FR_POLYNOMIAL(a * a, series), formula));
}

/* log1p(usual), or log(2 * x) where x is so large that `usual` may have overflowed. */
FR_INLINE fr_f32v fr_area(fr_f32v x, fr_f32v usual) {
  const fr_i32v is_large = x > 1e9f;
  return fr_log1p(fr_select_f32(is_large, x, usual)) +
         fr_select_f32(is_large, fr_splat_f32(FR_LN2), fr_splat_f32(0.0f));
}

FR_INLINE fr_f32v fr_asinh(fr_f32v x) {
  const fr_f32v a = fr_abs(x), s = x * x;
  return fr_with_sign_of(x, fr_area(a, a + fr_div(s, fr_sqrt(s + 1.0f) + 1.0f)));
}

FR_INLINE fr_f32v fr_acosh(fr_f32v x) {
  const fr_f32v t = x - 1.0f;
  return fr_area(x, t + fr_sqrt(t * (fr_abs(x) + 1.0f)));
}

FR_INLINE fr_f32v fr_atanh(fr_f32v x) {
  const fr_f32v a = fr_abs(x);
  return fr_with_sign_of(x, fr_log1p(fr_div(a + a, 1.0f - a)) * 0.5f);
}

/* Beyond this angle the reduction below is not exact, and the C library takes over. */
#define FR_LARGEST_ANGLE 1048576.0f

/* sin(x + quarters * pi / 2), where `quarters` is 0 or 1. */
FR_INLINE fr_f32v fr_shifted_sine(fr_f32v x, float quarters) {
  /* (sin(r) - r) / r^3 in r^2, within 1.75 of zero. */
  const float fit[] = {-1.6666667e-1f, 8.333328e-3f, -1.9840494e-4f, 2.750795e-6f, -2.3609182e-8f};
  /* Twelve bits each of pi / 2. Their products with either part of m are exact. */
  const float pieces[] = {1.5703125f, 4.837512969970703e-4f, 7.549533620476723e-8f};
  const float coarse_bias = FR_ROUNDING_BIAS * 2048;
  const fr_f32v turns = fr_linear(x, 0.318309886f, quarters * 0.5f) + FR_ROUNDING_BIAS;
  const fr_f32v m = fr_linear(turns - FR_ROUNDING_BIAS, 2.0f, -quarters);
  const fr_f32v high = (m + coarse_bias) - coarse_bias, low = m - high;
  fr_f32v r = x;
  FR_UNROLL
  for (int i = 0; i < 3; ++i)
    r = fr_times_plus(low, fr_splat_f32(-pieces[i]),
                      fr_times_plus(high, fr_splat_f32(-pieces[i]), r));
  r = fr_times_plus(m, fr_splat_f32(-2.56334407e-12f), r);
  const fr_f32v s = r * r;
  const fr_f32v sine = fr_within(fr_times_plus(r * s, FR_POLYNOMIAL(s, fit), r), 1.0f);
  /* Each half turn changes the sign. */
  return FR_AS_F32(FR_AS_I32(sine) ^ FR_SIGNED(FR_UNSIGNED(FR_AS_I32(turns)) << 31));
}

/* Where `mask` is set, gives the lane of `result` the scalar `expression` instead. */
#define FR_EXCEPT_WHERE(mask, result, expression)                                                  \
  if (fr_any_lane(mask))                                                                           \
    for (int lane = 0; lane < FR_LANES; ++lane)                                                    \
      if (FR_LANE(mask, lane))                                                                     \
  FR_LANE(result, lane) = (expression)

/* The reduction loses the sign of a zero, so a sine works on magnitudes. */
FR_INLINE fr_f32v fr_sin(fr_f32v x) {
  const fr_i32v is_large = fr_abs(x) > FR_LARGEST_ANGLE;
  const fr_i32v sign = FR_AS_I32(x) & INT32_MIN;
  fr_f32v result = FR_AS_F32(FR_AS_I32(fr_shifted_sine(fr_abs(x), 0)) ^ sign);
  FR_EXCEPT_WHERE(is_large, result, sinf(FR_LANE(x, lane)));
  return result;
}

FR_INLINE fr_f32v fr_cos(fr_f32v x) {
  const fr_i32v is_large = fr_abs(x) > FR_LARGEST_ANGLE;
  fr_f32v result = fr_select_f32(fr_abs(x) < 1e-4f, fr_splat_f32(1.0f), fr_shifted_sine(x, 1));
  FR_EXCEPT_WHERE(is_large, result, cosf(FR_LANE(x, lane)));
  return result;
}

FR_INLINE fr_f32v fr_tan(fr_f32v x) { return fr_div(fr_sin(x), fr_cos(x)); }

FR_INLINE fr_f32v fr_atan(fr_f32v x) {
  /* (atan(t) - t) / t^3 in t^2, up to 1. */
  const float fit[] = {-3.3333153e-1f, 1.9993773e-1f, -1.4211056e-1f, 1.06660046e-1f,
                       -7.552214e-2f,  4.321185e-2f,  -1.6367923e-2f, 2.920691e-3f};
  const fr_f32v a = fr_abs(x);
  const fr_f32v t = fr_select_f32(a > 1.0f, fr_div(fr_splat_f32(1.0f), a), a), s = t * t;
  const fr_f32v angle = fr_times_plus(t * s, FR_POLYNOMIAL(s, fit), t);
  return fr_with_sign_of(x, fr_select_f32(a > 1.0f, FR_HALF_PI - angle, angle));
}

/* asin(a) for a magnitude of at most a half, and above that acos(a) / 2. */
FR_INLINE fr_f32v fr_small_arc(fr_f32v a) {
  /* (asin(t) - t) / t^3 in t^2, up to a half. */
  const float fit[] = {1.6666752e-1f, 7.4952975e-2f, 4.5470376e-2f, 2.4179514e-2f, 4.2166308e-2f};
  const fr_f32v s = fr_select_f32(a > 0.5f, fr_linear(a, -0.5f, 0.5f), a * a);
  const fr_f32v t = fr_select_f32(a > 0.5f, fr_sqrt(s), a);
  return fr_times_plus(t * s, FR_POLYNOMIAL(s, fit), t);
}

FR_INLINE fr_f32v fr_asin(fr_f32v x) {
  const fr_f32v a = fr_abs(x), arc = fr_small_arc(a);
  return fr_with_sign_of(x, fr_select_f32(a > 0.5f, fr_linear(arc, -2.0f, FR_HALF_PI), arc));
}

FR_INLINE fr_f32v fr_acos(fr_f32v x) {
  const fr_f32v a = fr_abs(x), arc = fr_with_sign_of(x, fr_small_arc(a));
  const fr_f32v start = fr_select_f32(x < 0.0f, fr_splat_f32(2 * FR_HALF_PI), fr_splat_f32(0.0f));
  return fr_select_f32(a > 0.5f, start + (arc + arc), FR_HALF_PI - arc);
}

/* The last two functions compute in doubles, in loops that a C compiler vectorises. */

#define FR_DOUBLE_ROUNDING_BIAS 6755399441055744.0

/* `x^y` for a positive, finite x, as `fraction * 2^whole`. It is good to 1e-9, so that a power
 * which a float can hold, such as 10^3, comes out exact. */
FR_INLINE void fr_power_parts(fr_binary_form x, fr_f32v y, float *fraction, float *whole) {
  float mantissa[FR_LANES], exponent[FR_LANES], power[FR_LANES];
  fr_store_f32(mantissa, FR_LANES, x.mantissa);
  fr_store_f32(exponent, FR_LANES, x.exponent);
  fr_store_f32(power, FR_LANES, y);
  FR_NO_UNROLL
  for (int lane = 0; lane < FR_LANES; ++lane) {
    /* The series of 2 atanh(z), which is the mantissa's logarithm, and then that of exp(r). */
    const double z = (mantissa[lane] - 1.0) / (mantissa[lane] + 1.0), s = z * z, s2 = s * s;
    const double odd =
        1 + s * (1.0 / 3) +
        s2 * (0.2 + s * (1.0 / 7) + s2 * (1.0 / 9 + s * (1.0 / 11) + s2 * (1.0 / 13)));
    const double t = power[lane] * (exponent[lane] + z * 2.8853900817779268 * odd);
    const double n = (t + FR_DOUBLE_ROUNDING_BIAS) - FR_DOUBLE_ROUNDING_BIAS;
    const double r = (t - n) * 0.6931471805599453, r2 = r * r;
    const double last =
        1.0 / 24 + r * (1.0 / 120) + r2 * (1.0 / 720 + r * (1.0 / 5040) + r2 * (1.0 / 40320));
    fraction[lane] = (float)(1 + r + r2 * (0.5 + r * (1.0 / 6)) + r2 * r2 * last);
    whole[lane] = (float)n;
  }
}

FR_INLINE fr_f32v fr_pow(fr_f32v x, fr_f32v y) {
  const fr_f32v one = fr_splat_f32(1.0f), zero = fr_splat_f32(0.0f), a = fr_abs(x);
  float fraction[FR_LANES], whole[FR_LANES];
  /* From this exponent on, every base but 1 overflows or vanishes. */
  fr_power_parts(fr_split_binary(a), fr_within(y, 4e9f), fraction, whole);
  const fr_f32v n = fr_within(fr_load_f32(whole, FR_LANES), 200.0f);
  const fr_f32v usual = fr_scale_by(fr_load_f32(fraction, FR_LANES), n + FR_EXPONENT_BIAS);
  const fr_f32v limit = fr_select_f32((a > 1.0f) ^ (y > 0.0f), zero, fr_splat_f32(INFINITY));
  fr_f32v result = fr_select_f32((a == 0.0f) | (a == INFINITY), limit, usual);

  const fr_i32v is_whole = fr_roundeven(y) == y;
  const fr_i32v is_odd = is_whole & (fr_roundeven(y * 0.5f) != y * 0.5f);
  const fr_i32v is_undefined =
      ((x < 0.0f) & (a < INFINITY) & (is_whole == 0)) | ((a + fr_abs(y) >= 0.0f) == 0);
  result = fr_with_sign_of(fr_select_f32(is_odd, x, one), result);
  result = fr_select_f32(is_undefined, fr_splat_f32(NAN), result);
  return fr_select_f32((x == 1.0f) | (y == 0.0f), one, result);
}

/* Exact, since a double holds the product of a float and a quotient of up to 29 bits. */
FR_INLINE fr_f32v fr_fmod(fr_f32v x, fr_f32v y) {
  const fr_f32v a = fr_abs(x), b = fr_abs(y);
  const fr_i32v is_hard = ((a < b * 1e8f) & (b < INFINITY)) == 0;
  float top[FR_LANES], bottom[FR_LANES];
  fr_store_f32(top, FR_LANES, a);
  fr_store_f32(bottom, FR_LANES, b);
  FR_NO_UNROLL
  for (int lane = 0; lane < FR_LANES; ++lane) {
    const double biased = (double)top[lane] / bottom[lane] + FR_DOUBLE_ROUNDING_BIAS;
    top[lane] = (float)(top[lane] - (biased - FR_DOUBLE_ROUNDING_BIAS) * bottom[lane]);
  }
  const fr_f32v nearest = fr_load_f32(top, FR_LANES);
  fr_f32v result = fr_with_sign_of(x, fr_select_f32(nearest < 0.0f, nearest + b, nearest));
  FR_EXCEPT_WHERE(is_hard, result, fmodf(FR_LANE(x, lane), FR_LANE(y, lane)));
  return result;
}

#endif
