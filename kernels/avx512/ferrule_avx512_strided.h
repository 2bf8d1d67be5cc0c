/* Loads and stores of every second, third or fourth element, as masked accesses and permutes. They
 * serve the change between planar and interleaved channels. Part of ferrule_avx512.h. */
#ifndef FERRULE_AVX512_STRIDED_H
#define FERRULE_AVX512_STRIDED_H

#define FR_LARGEST_STRIDE 4

/* A bit for each element of the run that `count` lanes touch. */
FR_INLINE uint64_t fr_every(ptrdiff_t stride, ptrdiff_t count) {
  const uint64_t pattern = stride == 2   ? UINT64_C(0x5555555555555555)
                           : stride == 3 ? UINT64_C(0x9249249249249249)
                                         : UINT64_C(0x1111111111111111);
  return pattern & fr_first(count * stride);
}

FR_INLINE int fr_is_short_stride(ptrdiff_t stride) {
  return stride >= 2 && stride <= FR_LARGEST_STRIDE;
}

FR_INLINE fr_f32v fr_gather_f32_avx512(const float *from, ptrdiff_t stride, ptrdiff_t count) {
  if (!fr_is_short_stride(stride))
    return fr_pick_f32(from, stride, count);
  const fr_i32v positions = fr_lane_numbers() * (int32_t)stride;
  fr_f32v x = {0};
  FR_UNROLL
  for (int part = 0; part < stride; ++part) {
    const __mmask16 wanted = (__mmask16)(fr_every(stride, count) >> 16 * part);
    const __mmask16 lanes = (__mmask16)~fr_first((16 * part + stride - 1) / stride);
    const fr_f32v run =
        wanted ? _mm512_maskz_loadu_ps(wanted, from + 16 * part) : _mm512_setzero_ps();
    x = _mm512_mask_permutexvar_ps(x, lanes, (__m512i)positions, run);
  }
  return x;
}

FR_INLINE void fr_scatter_f32_avx512(float *to, ptrdiff_t stride, ptrdiff_t count, fr_f32v x) {
  if (!fr_is_short_stride(stride)) {
    fr_place_f32(to, stride, count, x);
    return;
  }
  FR_UNROLL
  for (int part = 0; part < stride; ++part) {
    const __mmask16 wanted = (__mmask16)(fr_every(stride, count) >> 16 * part);
    const fr_i32v lanes = (fr_lane_numbers() + 16 * part) / (int32_t)stride;
    if (wanted)
      _mm512_mask_storeu_ps(to + 16 * part, wanted, _mm512_permutexvar_ps((__m512i)lanes, x));
  }
}

#define fr_gather_f32 fr_gather_f32_avx512
#define fr_scatter_f32 fr_scatter_f32_avx512

#if FR_DOT_GROUP == 4
FR_INLINE fr_i32v fr_gather_u8(const int8_t *from, ptrdiff_t stride, ptrdiff_t count) {
  if (!fr_is_short_stride(stride))
    return fr_pick_u8(from, stride, count);
  return (fr_i32v)_mm512_maskz_permutexvar_epi8(
      fr_every(4, 16), (__m512i)(fr_lane_numbers() * (int32_t)stride),
      _mm512_maskz_loadu_epi8(fr_every(stride, count), from));
}

FR_INLINE fr_i32v fr_gather_i8(const int8_t *from, ptrdiff_t stride, ptrdiff_t count) {
  return (fr_gather_u8(from, stride, count) ^ 0x80) - 0x80;
}

FR_INLINE void fr_scatter_i8(int8_t *to, ptrdiff_t stride, ptrdiff_t count, fr_i32v x) {
  if (!fr_is_short_stride(stride)) {
    fr_place_i8(to, stride, count, x);
    return;
  }
  /* Byte b of the run takes the low byte of lane b / stride. */
  fr_i32v sources = {0};
  FR_UNROLL
  for (int byte = 0; byte < 4; ++byte)
    sources |= (fr_lane_numbers() * 4 + byte) / (int32_t)stride * 4 << 8 * byte;
  _mm512_mask_storeu_epi8(to, fr_every(stride, count),
                          _mm512_permutexvar_epi8((__m512i)sources, (__m512i)x));
}
#else
#define fr_gather_i8 fr_pick_i8
#define fr_gather_u8 fr_pick_u8
#define fr_scatter_i8 fr_place_i8
#endif

#endif
