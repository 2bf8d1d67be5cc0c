/* exp, tanh and erf on vectors, to about 5e-7. Only operations that IEEE 754 fixes are used, so
 * every target gives the same bits, unless FR_FUSED_MATH trades that for speed. */
#ifndef FERRULE_MATH_H
#define FERRULE_MATH_H

#include "ferrule_vector.h"

#define FR_ON_SCALAR(function, x) FR_LANE(function(fr_splat_f32(x)), 0)

/* a * b + c. */
FR_INLINE fr_f32v fr_times_plus(fr_f32v a, fr_f32v b, fr_f32v c) {
#ifdef FR_FUSED_MATH
  return fr_fma(a, b, c);
#else
  return a * b + c;
#endif
}

FR_INLINE fr_f32v fr_linear(fr_f32v x, float slope, float offset) {
  return fr_times_plus(x, fr_splat_f32(slope), fr_splat_f32(offset));
}

/* exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2, where the Taylor series needs seven terms. */
FR_INLINE fr_f32v fr_exp(fr_f32v x) {
  const fr_f32v bounded = fr_at_most(fr_at_least(x, fr_splat_f32(-104.0f)), fr_splat_f32(89.0f));
  /* The low bits of `biased` are n plus two exponent biases. */
  const float bias = FR_ROUNDING_BIAS + 2 * 127;
  const fr_f32v biased = fr_linear(bounded, 1.44269504f, bias);
  const fr_f32v n = biased - bias;
  /* ln(2) in two parts, the first so short that its product with n is exact. */
  const fr_f32v coarse = fr_times_plus(n, fr_splat_f32(-0.693359375f), bounded);
  const fr_f32v r = fr_times_plus(n, fr_splat_f32(2.12194440e-4f), coarse);
  const fr_f32v r2 = r * r;
  const fr_f32v high =
      fr_times_plus(r2, fr_splat_f32(1.0f / 720), fr_linear(r, 1.0f / 120, 1.0f / 24));
  const fr_f32v middle = fr_times_plus(r2, high, fr_linear(r, 1.0f / 6, 0.5f));
  const fr_f32v series = fr_times_plus(r2, middle, r + 1.0f);
#ifdef fr_scale
  return fr_scale(series, n);
#else
  /* Two factors, since 2^n itself may overflow or be subnormal. */
  const fr_u32v exponents = FR_UNSIGNED(FR_AS_I32(biased));
  const fr_u32v first = exponents << 22 & 0x7f800000u;
  return series * FR_AS_F32(FR_SIGNED(first)) * FR_AS_F32(FR_SIGNED((exponents << 23) - first));
#endif
}

/* Near zero the formula with exp cancels, and the Taylor series takes over. */
FR_INLINE fr_f32v fr_tanh(fr_f32v x) {
  const fr_f32v a = fr_abs(x), s = x * x;
  const fr_f32v series = a + a * s * (-1.0f / 3 + s * (2.0f / 15 + s * (-17.0f / 315)));
  const fr_f32v formula = 1.0f - fr_div(fr_splat_f32(2.0f), fr_exp(a + a) + 1.0f);
  return fr_with_sign_of(x, fr_select_f32(a < 0.25f, series, formula));
}

/* The Taylor series near zero, and formula 7.1.26 of Abramowitz and Stegun elsewhere. */
FR_INLINE fr_f32v fr_erf(fr_f32v x) {
  const fr_f32v a = fr_abs(x), s = x * x;
  const fr_f32v series =
      a * 1.12837917f * (1.0f + s * (-1.0f / 3 + s * (0.1f + s * (-1.0f / 42 + s * (1.0f / 216)))));
  const fr_f32v t = fr_div(fr_splat_f32(1.0f), 1.0f + a * 0.3275911f);
  const fr_f32v tail =
      t * (0.254829592f +
           t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  return fr_with_sign_of(x, fr_select_f32(a < 0.5f, series, 1.0f - tail * fr_exp(-s)));
}

#endif
