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

FR_INLINE ptrdiff_t fr_widened_runs(fr_tile t, const int8_t *x, const fr_dot_weight *w,
                                    uintptr_t *ahead, fr_i32v *sums) {
  const ptrdiff_t depth = t.depth - t.depth % FR_WIDENED_AT_ONCE;
  FR_ALIGNED int32_t pairs[FR_TILE_VECTORS][FR_WIDENED_RUN / 2];
  FR_NO_UNROLL
  for (ptrdiff_t k = 0; k < depth; k += FR_WIDENED_RUN) {
    const ptrdiff_t count = fr_min_index(FR_WIDENED_RUN, depth - k);
    FR_NO_UNROLL
    for (ptrdiff_t at = 0; at < count; at += FR_WIDENED_AT_ONCE) {
      FR_EACH(pixel, t.rows * t.columns) {
        const void *bytes = x + fr_input_offset(t, pixel) + k + at;
        _mm256_store_si256((__m256i *)(void *)&pairs[pixel][at / 2],
                           _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)bytes)));
      }
    }
    FR_NO_UNROLL
    for (ptrdiff_t g = 0; g < count / 2; g += 2) {
      *ahead = fr_prefetch_step(*ahead, 2 * t.prefetch[1] * (ptrdiff_t)sizeof *w);
      FR_EACH(step, 2) {
        fr_dot_weights row[FR_TILE_VECTORS];
        FR_EACH(v, t.vectors) { row[v] = fr_dot_load(w + v * FR_LANES * FR_DOT_GROUP); }
        w += t.weight_strides[2];
        FR_EACH(pixel, t.rows * t.columns) {
          const fr_dot_inputs a = (fr_dot_inputs)fr_splat_i32(pairs[pixel][g + step]);
          fr_i32v *sum = sums + pixel * t.vectors;
          FR_EACH(v, t.vectors) { sum[v] = fr_dot_in_order(sum[v], a, row[v]); }
        }
      }
    }
  }
  return depth / 2;
}
#define fr_matmul_runs_i8 fr_widened_runs

#endif
