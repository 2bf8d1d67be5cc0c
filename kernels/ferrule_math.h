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

/* The polynomial in x whose coefficients, lowest first, are the array `terms`. */
#define FR_POLYNOMIAL(x, terms) fr_polynomial(x, terms, (int)(sizeof(terms) / sizeof(float)))
FR_INLINE fr_f32v fr_polynomial(fr_f32v x, const float *terms, int count) {
  fr_f32v sum = fr_splat_f32(terms[count - 1]);
  FR_UNROLL
  for (int i = count - 2; i >= 0; --i)
    sum = fr_times_plus(sum, x, fr_splat_f32(terms[i]));
  return sum;
}

/* Clamps to `-limit` and `limit`, and keeps a NaN. */
FR_INLINE fr_f32v fr_within(fr_f32v x, float limit) {
  return fr_at_most(fr_at_least(x, fr_splat_f32(-limit)), fr_splat_f32(limit));
}

/* Adding this to a whole number leaves it in the low bits, plus two exponent biases. */
#define FR_EXPONENT_BIAS (FR_ROUNDING_BIAS + 2 * 127)

/* x * 2^n, where `biased` is n + FR_EXPONENT_BIAS. */
FR_INLINE fr_f32v fr_scale_by(fr_f32v x, fr_f32v biased) {
#ifdef fr_scale
  return fr_scale(x, biased - FR_EXPONENT_BIAS);
#else
  /* Two factors, since 2^n itself may overflow or be subnormal. */
  const fr_u32v exponents = FR_UNSIGNED(FR_AS_I32(biased));
  const fr_u32v first = exponents << 22 & 0x7f800000u;
  return x * FR_AS_F32(FR_SIGNED(first)) * FR_AS_F32(FR_SIGNED((exponents << 23) - first));
#endif
}

/* exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2, where the Taylor series needs seven terms. */
FR_INLINE fr_f32v fr_exp(fr_f32v x) {
  const fr_f32v bounded = fr_at_most(fr_at_least(x, fr_splat_f32(-104.0f)), fr_splat_f32(89.0f));
  const fr_f32v biased = fr_linear(bounded, 1.44269504f, FR_EXPONENT_BIAS);
  const fr_f32v n = biased - FR_EXPONENT_BIAS;
  /* ln(2) in two parts, the first so short that its product with n is exact. */
  const fr_f32v coarse = fr_times_plus(n, fr_splat_f32(-0.693359375f), bounded);
  const fr_f32v r = fr_times_plus(n, fr_splat_f32(2.12194440e-4f), coarse);
  const fr_f32v r2 = r * r;
  const fr_f32v high =
      fr_times_plus(r2, fr_splat_f32(1.0f / 720), fr_linear(r, 1.0f / 120, 1.0f / 24));
  const fr_f32v middle = fr_times_plus(r2, high, fr_linear(r, 1.0f / 6, 0.5f));
  return fr_scale_by(fr_times_plus(r2, middle, r + 1.0f), biased);
}

/* tanh and erf are minimax fits of x * top(x^2) / bottom(x^2). Each fit has passed 1 by the time
 * that x is clamped, so the result saturates exactly. */

FR_INLINE fr_f32v fr_tanh(fr_f32v x) {
  const float top[] = {1.0f, 1.3381027e-1f, 3.4955898e-3f, 2.0609108e-5f, 1.3354696e-8f};
  const float bottom[] = {1.0f, 4.6714342e-1f, 2.5876988e-2f, 3.2856374e-4f, 7.776573e-7f};
  const float series[] = {0.0f, -1.0f / 3, 2.0f / 15, -17.0f / 315};
  const fr_f32v t = fr_within(x, 10.0f), s = t * t;
  const fr_f32v fit = fr_within(fr_div(t * FR_POLYNOMIAL(s, top), FR_POLYNOMIAL(s, bottom)), 1.0f);
  /* Near 0, x - tanh(x) is made of the last bits, so there x gets a correction and one rounding. */
  return fr_select_f32(s < 1.0f / 64, fr_times_plus(t, FR_POLYNOMIAL(s, series), t), fit);
}

FR_INLINE fr_f32v fr_erf(fr_f32v x) {
  const float top[] = {1.1283791f,    1.8789871e-1f, 5.2479852e-2f,
                       3.6739775e-3f, 2.8567645e-4f, 2.1082801e-6f};
  const float bottom[] = {1.0f,          4.9985376e-1f, 1.1312939e-1f,
                          1.4784986e-2f, 1.1455134e-3f, 3.8732007e-5f};
  const fr_f32v t = fr_within(x, 4.2f), s = t * t;
  return fr_within(fr_div(t * FR_POLYNOMIAL(s, top), FR_POLYNOMIAL(s, bottom)), 1.0f);
}

#endif
