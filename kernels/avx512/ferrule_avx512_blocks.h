/* The steps that ferrule_blocks.h asks for: one VNNI instruction, or else what AVX2 does, with a
 * mask for the signs of 8-bit codes. */
#ifndef FERRULE_AVX512_BLOCKS_H
#define FERRULE_AVX512_BLOCKS_H

#include "ferrule_vector.h"

typedef __m512i fr_codes;
typedef __m512i fr_partial;

#define FR_PARTIAL_TERMS 32
#define FR_CODE_OFFSET(bits) (FR_DOT_GROUP != 4 && (bits) == 8 ? 128 : 0)
#define fr_no_partial _mm512_setzero_si512

FR_INLINE fr_codes fr_codes_of(fr_i32v lanes, int bits) {
  return (fr_codes)lanes ^ _mm512_set1_epi8((char)FR_CODE_OFFSET(bits));
}

FR_INLINE fr_partial fr_add_codes(fr_partial sums, fr_codes codes, const int8_t *input, int bits) {
  int32_t four;
  memcpy(&four, input, sizeof four);
  const __m512i x = _mm512_set1_epi32(four);
#if FR_DOT_GROUP == 4
  (void)bits;
  sums = _mm512_dpbusd_epi32(sums, codes, x);
#else
  if (bits == 4) {
    sums = _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, x));
  } else {
    const __m512i turned =
        _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(codes), _mm512_setzero_si512(), x);
    const __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(codes), turned);
    sums = _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
  }
#endif
#ifdef FERRULE_AVX512_H
  /* A C compiler would otherwise gather the products first and add them as a tree, on the stack. */
  __asm__("" : "+v"(sums));
#endif
  return sums;
}

FR_INLINE fr_i32v fr_total(fr_partial sums, int bits) {
  const int is_in_pairs = FR_DOT_GROUP != 4 && bits == 4;
  return (fr_i32v)(is_in_pairs ? _mm512_madd_epi16(sums, _mm512_set1_epi16(1)) : sums);
}

#endif
