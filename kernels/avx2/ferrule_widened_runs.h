/* For x86 cores that multiply bytes as halfwords. Widening each pair of inputs as it is used costs
 * half as much as multiplying it, so a run of them is widened at once, on the stack. From there a
 * plain load brings a pair to every lane. */
#ifndef FERRULE_WIDENED_RUNS_H
#define FERRULE_WIDENED_RUNS_H

#include "ferrule_tile.h"

/* Inputs that one instruction widens, and those in a run. */
#define FR_WIDENED_AT_ONCE 16
#define FR_WIDENED_RUN 64

/* fr_dot, in one piece. GCC would start the next product first, for which no register is left. */
FR_INLINE fr_i32v fr_dot_in_order(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) {
  fr_i32v products;
  __asm__ volatile("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sums), "=v"(products)
                   : "v"(x), "v"(w));
  return sums;
}

/* The same for the last two vectors of a pixel, whose register then holds the second product. Two
 * products and then two sums are 5% faster on a Zen 3 than the two in turns. */
FR_INLINE void fr_last_two_dots(fr_i32v *sums, fr_dot_inputs x, const fr_dot_weights *w) {
  fr_i32v first = sums[0], second = sums[1], products;
  __asm__ volatile("vpmaddwd %2, %4, %3\n\tvpmaddwd %2, %5, %2\n\t"
                   "vpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
                   : "+v"(first), "+v"(second), "+v"(x), "=&v"(products)
                   : "v"(w[0]), "v"(w[1]));
  sums[0] = first;
  sums[1] = second;
}

/* One step of a matmul of halfwords. Each pixel has `count` inputs, which is two or one. */
FR_INLINE void fr_halfword_step(fr_tile t, const int16_t *x, ptrdiff_t count, const int16_t *w,
                                fr_i32v *sums) {
  fr_dot_weights row[FR_TILE_VECTORS];
  FR_EACH(v, t.vectors) { row[v] = fr_dot_load(w + v * FR_LANES * FR_DOT_GROUP); }
  FR_EACH(pixel, t.rows * t.columns) {
    int32_t pair = 0;
    memcpy(&pair, x + fr_input_offset(t, pixel), (size_t)count * sizeof *x);
    const fr_dot_inputs a = (fr_dot_inputs)fr_splat_i32(pair);
    fr_i32v *sum = sums + pixel * t.vectors;
    const int singles = t.vectors < 2 ? t.vectors : t.vectors - 2;
    FR_EACH(v, singles) { sum[v] = fr_dot_in_order(sum[v], a, row[v]); }
    if (singles < t.vectors)
      fr_last_two_dots(sum + singles, a, row + singles);
  }
}

/* Widens `count` inputs of each pixel, which is FR_WIDENED_AT_ONCE or half that. */
FR_INLINE void fr_widen(fr_tile t, const int8_t *x, ptrdiff_t count, fr_tile widened, int16_t *to) {
  FR_EACH(pixel, t.rows * t.columns) {
    const __m128i *bytes = (const __m128i *)(const void *)(x + fr_input_offset(t, pixel));
    void *run = to + fr_input_offset(widened, pixel);
    if (count == FR_WIDENED_AT_ONCE)
      _mm256_storeu_si256((__m256i *)run, _mm256_cvtepu8_epi16(_mm_loadu_si128(bytes)));
    else
      _mm_storeu_si128((__m128i *)run, _mm_cvtepu8_epi16(_mm_loadl_epi64(bytes)));
  }
}

/* The last inputs are widened together with some before them, which have room ahead of the run. */
FR_INLINE ptrdiff_t fr_widened_runs(fr_tile t, const int8_t *x, const fr_dot_weight *w,
                                    uintptr_t *ahead, fr_i32v *sums) {
  const ptrdiff_t depth = t.depth - t.depth % 2, step = t.weight_strides[2];
  const ptrdiff_t at_once = FR_WIDENED_AT_ONCE / (depth < FR_WIDENED_AT_ONCE ? 2 : 1);
  FR_ALIGNED int16_t room[FR_TILE_VECTORS * (FR_WIDENED_AT_ONCE + FR_WIDENED_RUN)];
  int16_t *const runs = room + FR_WIDENED_AT_ONCE;
  fr_tile widened = t;
  widened.input_strides[1] = FR_WIDENED_AT_ONCE + FR_WIDENED_RUN;
  widened.input_strides[0] = t.columns * widened.input_strides[1];
  if (depth < at_once)
    return 0;
  FR_NO_UNROLL
  for (ptrdiff_t k = 0; k < depth; k += FR_WIDENED_RUN) {
    const ptrdiff_t count = fr_min_index(FR_WIDENED_RUN, depth - k);
    FR_NO_UNROLL
    for (ptrdiff_t at = 0; at < count; at += at_once) {
      const ptrdiff_t first = depth % at_once == 0 ? at : fr_min_index(at, count - at_once);
      fr_widen(t, x + k + first, at_once, widened, runs + first);
    }
    FR_NO_UNROLL
    for (ptrdiff_t at = 0; at + 4 <= count; at += 4, w += 2 * step) {
      *ahead = fr_prefetch_step(*ahead, 2 * t.prefetch[1] * (ptrdiff_t)sizeof *w);
      FR_EACH(half, 2) {
        fr_halfword_step(widened, runs + at + 2 * half, 2, w + half * step, sums);
      }
    }
  }
  if (depth % 4 != 0)
    fr_halfword_step(widened, runs + (depth - 2) % FR_WIDENED_RUN, 2, w, sums);
  return depth / 2;
}
#define fr_matmul_runs_i8 fr_widened_runs

#endif
