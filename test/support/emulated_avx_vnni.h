/* Included first, this lets code for x86-64-v3-vnni run on a processor that has only AVX2. */
#ifndef EMULATED_AVX_VNNI_H
#define EMULATED_AVX_VNNI_H

#include "ferrule_cpu.h"

#include <immintrin.h>

static inline __m256i emulated_dpbusd(__m256i sums, __m256i inputs, __m256i weights) {
  const __m256i low_bytes = _mm256_set1_epi16(0xff);
  const __m256i even = _mm256_madd_epi16(_mm256_and_si256(inputs, low_bytes),
                                         _mm256_srai_epi16(_mm256_slli_epi16(weights, 8), 8));
  const __m256i odd =
      _mm256_madd_epi16(_mm256_srli_epi16(inputs, 8), _mm256_srai_epi16(weights, 8));
  return _mm256_add_epi32(sums, _mm256_add_epi32(even, odd));
}

#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd
#define fr_cpu_features() (fr_cpu_features() | FR_CPU_AVXVNNI)

#endif
