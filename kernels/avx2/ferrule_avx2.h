/* AVX2 with FMA, on unsigned activations. With FR_DOT_GROUP 4 a step is one AVX-VNNI instruction.
 * With 2 it widens two bytes to 16 bits and sums their products in 32, which is exact where the
 * byte multiply would saturate. */
#ifndef FERRULE_AVX2_H
#define FERRULE_AVX2_H

#include "ferrule_scalar.h"

#include <immintrin.h>

/* The kernels get their instructions even where the compiler was given no -march. */
#if defined(__AVX2__) && defined(__FMA__) && (FR_DOT_GROUP == 2 || defined(__AVXVNNI__))
#define FR_END_KERNELS
#elif defined(__clang__)
#if FR_DOT_GROUP == 4
#pragma clang attribute push(__attribute__((target("avx2,fma,avxvnni"))), apply_to = function)
#else
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#endif
#define FR_END_KERNELS _Pragma("clang attribute pop")
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#if FR_DOT_GROUP == 4
#pragma GCC target("avxvnni")
#endif
#define FR_END_KERNELS _Pragma("GCC pop_options")
#endif

#include "ferrule_types.h"

#include "ferrule_sse_rows.h"

#define FR_KEPT_SUMS 8

FR_INLINE __m256i fr_first_lanes(ptrdiff_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* Up to 16 bytes. */
FR_INLINE __m128i fr_load_half(const void *from, ptrdiff_t count) {
  int64_t words[2] = {0, 0};
  if (count == 16)
    return _mm_loadu_si128((const __m128i *)from);
  if (count == 8)
    return _mm_loadl_epi64((const __m128i *)from);
  memcpy(words, from, (size_t)count);
  return _mm_set_epi64x(words[1], words[0]);
}

FR_INLINE fr_f32v fr_load_f32(const float *from, ptrdiff_t count) {
  return count == FR_LANES ? _mm256_loadu_ps(from)
                           : _mm256_maskload_ps(from, fr_first_lanes(count));
}

#define fr_load_i8(from, count) ((fr_i32v)_mm256_cvtepi8_epi32(fr_load_half(from, count)))
#define fr_load_u8(from, count) ((fr_i32v)_mm256_cvtepu8_epi32(fr_load_half(from, count)))
#define fr_load_i16(from, count) ((fr_i32v)_mm256_cvtepi16_epi32(fr_load_half(from, 2 * (count))))
#define fr_load_u16(from, count) ((fr_i32v)_mm256_cvtepu16_epi32(fr_load_half(from, 2 * (count))))

/* A masked store is slow on some cores, and a known count becomes a few plain ones. */
FR_INLINE void fr_store_f32(float *to, ptrdiff_t count, fr_f32v x) {
  if (count == FR_LANES)
    _mm256_storeu_ps(to, x);
  else
    memcpy(to, &x, (size_t)count * sizeof *to);
}

FR_INLINE __m128i fr_low_halves(fr_i32v x) {
  const __m256i low = (__m256i)(x & 0xffff);
  return _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
}

FR_INLINE void fr_store_i16(int16_t *to, ptrdiff_t count, fr_i32v x) {
  const __m128i packed = fr_low_halves(x);
  memcpy(to, &packed, (size_t)count * sizeof *to);
}

FR_INLINE void fr_store_i8(int8_t *to, ptrdiff_t count, fr_i32v x) {
  const __m256i firsts = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
  const __m128i packed =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(firsts), _mm256_extracti128_si256(firsts, 1));
  const int64_t bytes = _mm_cvtsi128_si64(packed);
  memcpy(to, &bytes, (size_t)count);
}

/* Every second element, or a run backwards, comes from whole vectors. */
FR_INLINE fr_f32v fr_gather_f32_avx2(const float *from, ptrdiff_t stride, ptrdiff_t count) {
  if (stride == -1 && count == FR_LANES)
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(from - 7), (__m256i)(7 - fr_lane_numbers()));
  if (stride != 2 || count != FR_LANES)
    return fr_pick_f32(from, stride, count);
  const __m256 mixed = _mm256_shuffle_ps(_mm256_loadu_ps(from), _mm256_loadu_ps(from + 7), 0xd8);
  return (fr_f32v)_mm256_permute4x64_pd((__m256d)mixed, 0xd8);
}
#define fr_gather_f32 fr_gather_f32_avx2

#define fr_fma _mm256_fmadd_ps
#define fr_sqrt _mm256_sqrt_ps

/* These instructions give their second operand if either is NaN. */
FR_INLINE fr_f32v fr_at_least(fr_f32v x, fr_f32v b) { return _mm256_max_ps(b, x); }
FR_INLINE fr_f32v fr_at_most(fr_f32v x, fr_f32v b) { return _mm256_min_ps(b, x); }

FR_INLINE fr_f32v fr_clamp(fr_f32v x, fr_f32v low, fr_f32v high) {
  return _mm256_min_ps(_mm256_max_ps(x, low), high);
}

/* A comparison that finds a NaN gives all ones, which is itself a NaN. */
FR_INLINE fr_f32v fr_max_avx2(fr_f32v a, fr_f32v b) {
  return _mm256_or_ps(_mm256_max_ps(a, b), _mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}

FR_INLINE fr_f32v fr_min_avx2(fr_f32v a, fr_f32v b) {
  return _mm256_or_ps(_mm256_min_ps(a, b), _mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}

#define fr_max_f32 fr_max_avx2
#define fr_min_f32 fr_min_avx2
#define fr_max_i32(a, b) ((fr_i32v)_mm256_max_epi32((__m256i)(a), (__m256i)(b)))
#define fr_min_i32(a, b) ((fr_i32v)_mm256_min_epi32((__m256i)(a), (__m256i)(b)))
#define fr_select_i32(mask, yes, no)                                                               \
  ((fr_i32v)_mm256_blendv_ps((__m256)(no), (__m256)(yes), (__m256)(mask)))
#define fr_any_lane(mask) (_mm256_movemask_ps((__m256)(mask)) != 0)
#define fr_roundeven(x) ((fr_f32v)_mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC))
#define fr_floor(x) ((fr_f32v)_mm256_floor_ps(x))
#define fr_truncate_in_range(x) ((fr_i32v)_mm256_cvttps_epi32(x))
#define FR_TRUNCATES_TO_LEAST /* whatever is out of range */

#ifdef __F16C__
#define fr_f16_to_f32(code) ((fr_f32v)_mm256_cvtph_ps(fr_low_halves(code)))
#define fr_f32_to_f16(x)                                                                           \
  ((fr_i32v)_mm256_cvtepu16_epi32(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)))
#endif

FR_INLINE fr_i32v fr_round_to_i32(fr_f32v x) { return (fr_i32v)_mm256_cvtps_epi32(x); }
FR_INLINE fr_f32v fr_to_f32(fr_i32v x) { return _mm256_cvtepi32_ps((__m256i)x); }

/* Gathers the aligned word that holds each entry, so that nothing is read past the table. */
FR_INLINE fr_i32v fr_lookup_avx2(const uint8_t *table, fr_i32v x) {
  const fr_u32v words =
      (fr_u32v)_mm256_i32gather_epi32((const int *)(const void *)table, (__m256i)(x & 0xfc), 1);
  return (fr_i32v)(words >> (fr_u32v)((x & 3) << 3)) & 0xff;
}
#define fr_lookup fr_lookup_avx2

#define FR_BYTES 16
typedef __m128i fr_bytes;

#define fr_splat_bytes _mm_set1_epi8
#define fr_load_bytes fr_load_half

FR_INLINE void fr_store_bytes(int8_t *to, ptrdiff_t count, fr_bytes x) {
  memcpy(to, &x, (size_t)count);
}

FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  return is_unsigned ? _mm_max_epu8(a, b) : _mm_max_epi8(a, b);
}

#define fr_dot_i16(x, w) ((fr_i32v)_mm256_madd_epi16((__m256i)(x), (__m256i)(w)))

typedef __m256i fr_dot_inputs;
typedef __m256i fr_dot_weights;
#define fr_dot_load(weights) _mm256_loadu_si256((const __m256i *)(const void *)(weights))

#if FR_DOT_GROUP == 4
typedef int8_t fr_dot_weight;

FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) {
  int32_t group;
  memcpy(&group, input, sizeof group);
  return _mm256_set1_epi32(group);
}

FR_INLINE fr_dot_inputs fr_dot_lanes(const int8_t *input, ptrdiff_t stride, int n,
                                     ptrdiff_t count) {
  __m128i rows[4];
  if (n == 1)
    return (fr_dot_inputs)fr_load_u8(input, count);
  FR_UNROLL
  for (int row = 0; row < 4; ++row)
    rows[row] = row < n ? fr_load_half(input + row * stride, count) : _mm_setzero_si128();
  const __m128i first = _mm_unpacklo_epi8(rows[0], rows[1]);
  const __m128i second = _mm_unpacklo_epi8(rows[2], rows[3]);
  return _mm256_set_m128i(_mm_unpackhi_epi16(first, second), _mm_unpacklo_epi16(first, second));
}

FR_INLINE fr_i32v fr_dot(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) {
  return (fr_i32v)_mm256_dpbusd_avx_epi32((__m256i)sums, x, w);
}
#else
typedef int16_t fr_dot_weight;

FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) {
  int16_t pair;
  memcpy(&pair, input, sizeof pair);
  return _mm256_unpacklo_epi8(_mm256_set1_epi16(pair), _mm256_setzero_si256());
}

FR_INLINE fr_dot_inputs fr_dot_lanes(const int8_t *input, ptrdiff_t stride, int n,
                                     ptrdiff_t count) {
  if (n == 1)
    return (fr_dot_inputs)fr_load_u8(input, count);
  return _mm256_cvtepu8_epi16(
      _mm_unpacklo_epi8(fr_load_half(input, count), fr_load_half(input + stride, count)));
}

FR_INLINE fr_i32v fr_dot(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) {
  return sums + fr_dot_i16(x, w);
}

FR_INLINE fr_dot_inputs fr_small_splat(const int8_t *input) {
  int32_t four;
  memcpy(&four, input, sizeof four);
  return _mm256_set1_epi32(four);
}

/* Eight products for each lane, of which four at a time are summed in 16 bits, or only two. */
FR_INLINE fr_i32v fr_small_dot_avx2(fr_i32v sums, const fr_dot_inputs *x, const int8_t *first,
                                    const int8_t *second, int in_pairs) {
  const __m256i ones = _mm256_set1_epi16(1);
  const __m256i a = _mm256_maddubs_epi16(x[0], fr_dot_load(first));
  const __m256i b = _mm256_maddubs_epi16(x[1], fr_dot_load(second));
  sums += in_pairs ? fr_dot_i16(a, ones) + fr_dot_i16(b, ones)
                   : fr_dot_i16(_mm256_add_epi16(a, b), ones);
  /* Or the C compiler starts every product of a tile before it adds any, and spills them. */
  __asm__ volatile("" : "+x"(sums));
  return sums;
}
#define fr_small_dot fr_small_dot_avx2

#include "ferrule_widened_runs.h"
#endif

#endif
