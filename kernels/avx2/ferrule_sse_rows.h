/* The rows of ferrule_transpose.h on x86-64. Part of ferrule_avx2.h and ferrule_avx512.h. */
#ifndef FERRULE_SSE_ROWS_H
#define FERRULE_SSE_ROWS_H

typedef __m128i fr_row;

#define fr_load_row(from) _mm_loadu_si128((const __m128i *)(const void *)(from))
#define fr_store_row(to, x) _mm_storeu_si128((__m128i *)(void *)(to), x)

FR_INLINE fr_row fr_zip_low(fr_row a, fr_row b, int size) {
  if (size == 4)
    return _mm_unpacklo_epi32(a, b);
  return size == 2 ? _mm_unpacklo_epi16(a, b) : _mm_unpacklo_epi8(a, b);
}

FR_INLINE fr_row fr_zip_high(fr_row a, fr_row b, int size) {
  if (size == 4)
    return _mm_unpackhi_epi32(a, b);
  return size == 2 ? _mm_unpackhi_epi16(a, b) : _mm_unpackhi_epi8(a, b);
}

#endif
