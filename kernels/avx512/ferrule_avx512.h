/* AVX-512, on unsigned activations. With FR_DOT_GROUP 4 a step is one VNNI instruction, and VBMI
 * moves bytes. With 2 it widens to 16 bits, which is exact where the byte multiply would saturate.
 */
#ifndef FERRULE_AVX512_H
#define FERRULE_AVX512_H

#include "ferrule_scalar.h"

#include <immintrin.h>

/* The kernels get their instructions even where the compiler was given no -march. */
#if defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__) &&                     \
    (FR_DOT_GROUP == 2 || (defined(__AVX512VNNI__) && defined(__AVX512VBMI__)))
#define FR_END_KERNELS
#elif defined(__clang__)
#if FR_DOT_GROUP == 4
#pragma clang attribute push(                                                                      \
    __attribute__((target("avx512vl,avx512bw,avx512dq,avx512vnni,avx512vbmi"))),                   \
    apply_to = function)
#else
#pragma clang attribute push(__attribute__((target("avx512vl,avx512bw,avx512dq"))),                \
                             apply_to = function)
#endif
#define FR_END_KERNELS _Pragma("clang attribute pop")
#else
#pragma GCC push_options
#pragma GCC target("avx512vl,avx512bw,avx512dq,fma")
#if FR_DOT_GROUP == 4
#pragma GCC target("avx512vnni,avx512vbmi")
#endif
#define FR_END_KERNELS _Pragma("GCC pop_options")
#endif

#include "ferrule_types.h"

#include "ferrule_sse_rows.h"

#define FR_KEPT_SUMS 22

#define FR_BYTES 64
typedef __m512i fr_bytes;

FR_INLINE uint64_t fr_first(ptrdiff_t count) {
  return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

FR_INLINE __m128i fr_load_quarter(const int8_t *from, ptrdiff_t count) {
  return count == 16 ? _mm_loadu_si128((const __m128i *)(const void *)from)
                     : _mm_maskz_loadu_epi8((__mmask16)fr_first(count), from);
}

FR_INLINE __m256i fr_load_half(const int16_t *from, ptrdiff_t count) {
  return count == 16 ? _mm256_loadu_si256((const __m256i *)(const void *)from)
                     : _mm256_maskz_loadu_epi16((__mmask16)fr_first(count), from);
}

FR_INLINE fr_f32v fr_load_f32(const float *from, ptrdiff_t count) {
  return count == 16 ? _mm512_loadu_ps(from)
                     : _mm512_maskz_loadu_ps((__mmask16)fr_first(count), from);
}

#define fr_load_i8(from, count) ((fr_i32v)_mm512_cvtepi8_epi32(fr_load_quarter(from, count)))
#define fr_load_u8(from, count) ((fr_i32v)_mm512_cvtepu8_epi32(fr_load_quarter(from, count)))
#define fr_load_i16(from, count) ((fr_i32v)_mm512_cvtepi16_epi32(fr_load_half(from, count)))
#define fr_load_u16(from, count) ((fr_i32v)_mm512_cvtepu16_epi32(fr_load_half(from, count)))

FR_INLINE void fr_store_f32(float *to, ptrdiff_t count, fr_f32v x) {
  if (count == 16)
    _mm512_storeu_ps(to, x);
  else
    _mm512_mask_storeu_ps(to, (__mmask16)fr_first(count), x);
}

FR_INLINE void fr_store_i16(int16_t *to, ptrdiff_t count, fr_i32v x) {
  _mm256_mask_storeu_epi16(to, (__mmask16)fr_first(count), _mm512_cvtepi32_epi16((__m512i)x));
}

FR_INLINE void fr_store_i8(int8_t *to, ptrdiff_t count, fr_i32v x) {
  const __m128i bytes = _mm512_cvtepi32_epi8((__m512i)x);
  if (count == 16 || count == 8)
    memcpy(to, &bytes, (size_t)count);
  else
    _mm_mask_storeu_epi8(to, (__mmask16)fr_first(count), bytes);
}

#define fr_fma _mm512_fmadd_ps
#define fr_sqrt _mm512_sqrt_ps
#define fr_scale _mm512_scalef_ps
#define fr_swap_lanes(x, distance)                                                                 \
  _mm512_permutexvar_ps((__m512i)(fr_lane_numbers() ^ (distance)), x)

/* These instructions give their second operand if either is NaN. */
FR_INLINE fr_f32v fr_at_least(fr_f32v x, fr_f32v b) { return _mm512_max_ps(b, x); }
FR_INLINE fr_f32v fr_at_most(fr_f32v x, fr_f32v b) { return _mm512_min_ps(b, x); }

FR_INLINE fr_f32v fr_clamp(fr_f32v x, fr_f32v low, fr_f32v high) {
  return _mm512_min_ps(_mm512_max_ps(x, low), high);
}

FR_INLINE fr_f32v fr_max_avx512(fr_f32v a, fr_f32v b) {
  return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a);
}
#define fr_max_f32 fr_max_avx512

FR_INLINE fr_i32v fr_round_to_i32(fr_f32v x) { return (fr_i32v)_mm512_cvtps_epi32(x); }
FR_INLINE fr_f32v fr_to_f32(fr_i32v x) { return _mm512_cvtepi32_ps((__m512i)x); }

#define fr_truncate_in_range(x) ((fr_i32v)_mm512_cvttps_epi32(x))
#define fr_roundeven(x)                                                                            \
  ((fr_f32v)_mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC))
#define fr_floor(x) ((fr_f32v)_mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC))
#define fr_max_i32(a, b) ((fr_i32v)_mm512_max_epi32((__m512i)(a), (__m512i)(b)))
#define fr_min_i32(a, b) ((fr_i32v)_mm512_min_epi32((__m512i)(a), (__m512i)(b)))
#define fr_any_lane(mask) (_mm512_movepi32_mask((__m512i)(mask)) != 0)
#define fr_f16_to_f32(code) ((fr_f32v)_mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(code))))
#define fr_f32_to_f16(x)                                                                           \
  ((fr_i32v)_mm512_cvtepu16_epi32(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)))

#define fr_splat_bytes _mm512_set1_epi8

FR_INLINE fr_bytes fr_load_bytes(const int8_t *from, ptrdiff_t count) {
  return count == FR_BYTES ? _mm512_loadu_si512(from)
                           : _mm512_maskz_loadu_epi8(fr_first(count), from);
}

FR_INLINE void fr_store_bytes(int8_t *to, ptrdiff_t count, fr_bytes x) {
  if (count == FR_BYTES)
    _mm512_storeu_si512(to, x);
  else
    _mm512_mask_storeu_epi8(to, fr_first(count), x);
}

FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  return is_unsigned ? _mm512_max_epu8(a, b) : _mm512_max_epi8(a, b);
}

/* Two-register permutes find the word that holds each entry, and a shift picks its byte. */
FR_INLINE fr_i32v fr_lookup_avx512(const uint8_t *table, fr_i32v x) {
  const __m512i *part = (const __m512i *)(const void *)table;
  const __mmask16 is_high = _mm512_test_epi32_mask((__m512i)x, _mm512_set1_epi32(0x80));
#if FR_DOT_GROUP == 4
  const __m512i low = _mm512_permutex2var_epi8(part[0], (__m512i)x, part[1]);
  const __m512i high = _mm512_permutex2var_epi8(part[2], (__m512i)x, part[3]);
  return (fr_i32v)_mm512_mask_blend_epi32(is_high, low, high) & 0xff;
#else
  const __m512i low = _mm512_permutex2var_epi32(part[0], (__m512i)(x >> 2), part[1]);
  const __m512i high = _mm512_permutex2var_epi32(part[2], (__m512i)(x >> 2), part[3]);
  return ((fr_i32v)_mm512_mask_blend_epi32(is_high, low, high) >> ((x & 3) << 3)) & 0xff;
#endif
}
#define fr_lookup fr_lookup_avx512

#include "ferrule_avx512_strided.h"

#define fr_dot_i16(x, w) ((fr_i32v)_mm512_madd_epi16((__m512i)(x), (__m512i)(w)))

typedef __m512i fr_dot_inputs;
typedef __m512i fr_dot_weights;
#define fr_dot_load _mm512_loadu_si512

#if FR_DOT_GROUP == 4
typedef int8_t fr_dot_weight;

FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) {
  int32_t group;
  memcpy(&group, input, sizeof group);
  return _mm512_set1_epi32(group);
}

/* Each row goes in a quarter of the register, and one permute transposes them. */
FR_INLINE fr_dot_inputs fr_dot_lanes(const int8_t *input, ptrdiff_t stride, int n,
                                     ptrdiff_t count) {
  if (n == 1)
    return (fr_dot_inputs)fr_load_u8(input, count);
  __m512i rows = _mm512_broadcast_i32x4(fr_load_quarter(input, count));
  rows = _mm512_inserti32x4(rows, fr_load_quarter(input + stride, count), 1);
  if (n > 2)
    rows = _mm512_inserti32x4(rows, fr_load_quarter(input + 2 * stride, count), 2);
  if (n > 3)
    rows = _mm512_inserti32x4(rows, fr_load_quarter(input + 3 * stride, count), 3);
  return _mm512_permutexvar_epi8((__m512i)(fr_lane_numbers() * 0x01010101 + 0x30201000), rows);
}

FR_INLINE fr_i32v fr_dot(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) {
  return (fr_i32v)_mm512_dpbusd_epi32((__m512i)sums, x, w);
}
#else
typedef int16_t fr_dot_weight;

FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) {
  int16_t pair;
  memcpy(&pair, input, sizeof pair);
  return _mm512_unpacklo_epi8(_mm512_set1_epi16(pair), _mm512_setzero_si512());
}

FR_INLINE fr_dot_inputs fr_dot_lanes(const int8_t *input, ptrdiff_t stride, int n,
                                     ptrdiff_t count) {
  const fr_i32v first = fr_load_u8(input, count);
  return (fr_dot_inputs)(n == 1 ? first : first | fr_load_u8(input + stride, count) << 16);
}

FR_INLINE fr_i32v fr_dot(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) {
  return sums + fr_dot_i16(x, w);
}

#include "ferrule_widened_runs.h"
#endif

#endif
