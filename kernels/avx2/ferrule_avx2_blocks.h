/* The steps that ferrule_blocks.h asks for. AVX-VNNI has an instruction for them. Without it the
 * byte multiply gives pairs in 16 bits: those of 4-bit codes can be added up there, and 8-bit codes
 * are centred and give their signs to the inputs, so that no pair saturates. */
#ifndef FERRULE_AVX2_BLOCKS_H
#define FERRULE_AVX2_BLOCKS_H

#include "ferrule_vector.h"

typedef __m256i fr_codes;
typedef __m256i fr_partial;

/* Eight pairs of 15 * 127 fit 16 bits. */
#define FR_PARTIAL_TERMS 32
#define fr_no_partial _mm256_setzero_si256

#if FR_DOT_GROUP == 4
#define FR_CODE_OFFSET(bits) 0
#define fr_total(sums, bits) ((fr_i32v)(sums))
#else
#define FR_CODE_OFFSET(bits) ((bits) == 8 ? 128 : 0)

FR_INLINE fr_i32v fr_total(fr_partial sums, int bits) {
  return (fr_i32v)(bits == 4 ? _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) : sums);
}
#endif

FR_INLINE fr_codes fr_codes_of(fr_i32v lanes, int bits) {
  return (fr_codes)lanes ^ _mm256_set1_epi8((char)FR_CODE_OFFSET(bits));
}

FR_INLINE fr_partial fr_add_codes(fr_partial sums, fr_codes codes, const int8_t *input, int bits) {
  int32_t four;
  memcpy(&four, input, sizeof four);
  const __m256i x = _mm256_set1_epi32(four);
#if FR_DOT_GROUP == 4
  (void)bits;
  sums = _mm256_dpbusd_avx_epi32(sums, codes, x);
#else
  if (bits == 4) {
    sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, x));
  } else {
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes));
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
#endif
#ifdef FERRULE_AVX2_H
  /* A C compiler would otherwise gather the products first and add them as a tree, on the stack. */
  __asm__("" : "+x"(sums));
#endif
  return sums;
}

#endif
