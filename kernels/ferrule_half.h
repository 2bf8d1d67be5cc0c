/* Loads f16 and bf16 numbers as a vector of floats. It follows an instruction set's header. */
#ifndef FERRULE_HALF_H
#define FERRULE_HALF_H

#include "ferrule_vector.h"

#if defined(FERRULE_AVX512_H)
FR_INLINE fr_f32v fr_load_f16(const int16_t *from, ptrdiff_t count) {
  return _mm512_cvtph_ps(fr_load_half(from, count));
}
#elif defined(FERRULE_AVX2_H) && defined(__F16C__)
/* A masked load takes whole pairs, and the last element joins them on its own. */
FR_INLINE fr_f32v fr_load_f16(const int16_t *from, ptrdiff_t count) {
  if (count == FR_LANES)
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(const void *)from));
  const __m128i pairs = _mm_maskload_epi32((const int *)(const void *)from,
                                           _mm256_castsi256_si128(fr_first_lanes(count / 2)));
  const __m128i is_last =
      _mm_cmpeq_epi16(_mm_set1_epi16((int16_t)(count - 1)), _mm_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7));
  return _mm256_cvtph_ps(pairs | (_mm_set1_epi16(from[count - 1]) & is_last));
}
#elif defined(FERRULE_NEON_H)
FR_INLINE fr_f32v fr_load_f16(const int16_t *from, ptrdiff_t count) {
  const int16x4_t bits =
      count == FR_LANES ? vld1_s16(from) : (int16x4_t)vget_low_s8(fr_load_bytes(from, count * 2));
  return vcvt_f32_f16(vreinterpret_f16_s16(bits));
}
#else
/* With no comparison and no subnormal float, so that it is also right on Helium, which flushes
 * those to zero. A subnormal f16 is given the least normal exponent, and loses that one again. */
FR_INLINE fr_f32v fr_load_f16(const int16_t *from, ptrdiff_t count) {
  const int32_t rebias = (127 - 15) << 23, one = 1 << 23;
  const fr_i32v code = fr_load_u16(from, count), exponent = code & 0x7c00;
  const fr_i32v is_subnormal = (exponent - 1) >> 31, is_special = (0x7bff - exponent) >> 31;
  const fr_i32v bits =
      ((code & 0x7fff) << 13) + rebias + (is_subnormal & one) + (is_special & rebias);
  const fr_f32v magnitude = FR_AS_F32(bits) - FR_AS_F32(is_subnormal & (rebias + one));
  return FR_AS_F32(FR_AS_I32(magnitude) | FR_SIGNED(FR_UNSIGNED(code & 0x8000) << 16));
}
#endif

/* `count` is at least 1. */
FR_INLINE fr_f32v fr_load_halves(const int16_t *from, ptrdiff_t count, int is_bfloat) {
  if (is_bfloat)
    return FR_AS_F32(FR_SIGNED(FR_UNSIGNED(fr_load_u16(from, count)) << 16));
  return fr_load_f16(from, count);
}

#endif
