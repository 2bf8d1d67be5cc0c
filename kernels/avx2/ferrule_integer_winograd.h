/* Winograd's F(2x2, 3x3) and F(4x4, 3x3) on unsigned bytes, for x86 cores that multiply bytes as
 * halfwords. Nothing rounds: the points fit 16 bits, and the sums wrap modulo 2^32. The compiler's
 * WinogradMatrices.h gives the matrices. */
#ifndef FERRULE_INTEGER_WINOGRAD_H
#define FERRULE_INTEGER_WINOGRAD_H

#include "ferrule_widened_runs.h"
#include "ferrule_winograd.h"

typedef int16_t fr_points __attribute__((vector_size(2 * FR_WINOGRAD_BYTES)));

FR_INLINE fr_points fr_load_pixel(const int8_t *from, ptrdiff_t count) {
  __m128i bytes = _mm_setzero_si128();
  memcpy(&bytes, from, (size_t)count);
  return (fr_points)_mm256_cvtepu8_epi16(bytes);
}

FR_INLINE void fr_to_whole_points(int points, const fr_points *d, fr_points *result) {
  if (points == 4) {
    FR_TO_FOUR_POINTS(d, result);
    return;
  }
  const fr_points even1 = d[4] - d[2] * 4, odd1 = d[3] - d[1] * 4;
  const fr_points even2 = d[4] - d[2], odd2 = (d[3] - d[1]) * 2;
  result[0] = (d[0] - d[2]) * 4 + even2;
  result[1] = even1 + odd1;
  result[2] = even1 - odd1;
  result[3] = even2 + odd2;
  result[4] = even2 - odd2;
  result[5] = d[5] - d[3] - odd2 * 2;
}

FR_INLINE void fr_from_whole_points(int points, const fr_u32v *m, fr_u32v *result) {
  const fr_u32v sum1 = m[1] + m[2], difference1 = m[1] - m[2];
  if (points == 4) {
    result[0] = m[0] + sum1;
    result[1] = difference1 - m[3];
    return;
  }
  const fr_u32v sum2 = m[3] + m[4], difference2 = m[3] - m[4];
  result[0] = m[0] + sum1 + sum2;
  result[1] = difference1 + difference2 * 2;
  result[2] = sum1 + sum2 * 4;
  result[3] = difference1 + (difference2 * 2 + m[5]) * 4;
}

FR_INLINE void fr_tile_winograd_input_i8(fr_tile t, const int8_t *input, int16_t *output) {
  FR_TRANSFORM_SQUARE(t, fr_points, fr_to_whole_points, fr_load_pixel(input + from, t.channels),
                      memcpy(output + to, &result, (size_t)t.channels * sizeof *output));
}

FR_INLINE void fr_tile_winograd_output_i32(fr_tile t, const int32_t *input, const int32_t *bias,
                                           int32_t *output) {
  const fr_i32v start = t.has_bias ? fr_load_i32(bias, t.channels) : fr_splat_i32(0);
  FR_TRANSFORM_SQUARE(
      t, fr_u32v, fr_from_whole_points, FR_UNSIGNED(fr_load_i32(input + from, t.channels)),
      fr_store_i32(output + to, fr_lanes_in(t, 0, t.padded_output), fr_add_i32(result, start)));
}

FR_INLINE void fr_tile_matmul_i16_wrapping(fr_tile t, const int16_t *input, const int16_t *weights,
                                           const int32_t *bias, int32_t *output) {
  const ptrdiff_t step = t.weight_strides[2], last = fr_min_index(t.depth, 2);
  uintptr_t ahead = (uintptr_t)weights + (uintptr_t)t.prefetch[0] * sizeof *weights;
  fr_i32v sums[FR_TILE_VECTORS];
  fr_start_i32(t, bias, sums);
  FR_EACH_TAP(t, i, j) {
    const int16_t *x = input + i * t.input_strides[2] + j * t.input_strides[3];
    const int16_t *w = weights + i * t.weight_strides[0] + j * t.weight_strides[1];
    FR_NO_UNROLL
    for (ptrdiff_t k = 0; k + 4 <= t.depth; k += 4, w += 2 * step) {
      ahead = fr_prefetch_step(ahead, 2 * t.prefetch[1] * (ptrdiff_t)sizeof *w);
      FR_EACH(half, 2) { fr_halfword_step(t, x + k + 2 * half, 2, w + half * step, sums); }
    }
    if (t.depth % 4 >= 2)
      fr_halfword_step(t, x + t.depth / 4 * 4, 2, w, sums);
    /* A last, odd input is read with the one before it, whose weight there is zero. */
    if (t.depth % 2 != 0)
      fr_halfword_step(t, x + t.depth - last, last, w + t.depth % 4 / 2 * step, sums);
  }
  fr_finish_i32(t, sums, output);
}

#endif
