/* Runs of a matmul's steps, in the order that suits an in-order core: all loads first, and no
 * instruction close behind the one that it waits for. */
#ifndef FERRULE_NEON_RUNS_H
#define FERRULE_NEON_RUNS_H

#include "ferrule_tile.h"

/* Has `x` computed by here. Left alone, GCC starts more work than there are registers for. */
#define FR_BY_NOW(x) __asm__ volatile("" : "+w"(x))

/* c + a[lane] * b */
FR_INLINE fr_f32v fr_fma_lane_neon(fr_f32v a, int lane, fr_f32v b, fr_f32v c) {
  if (lane < 2)
    return lane == 0 ? vfmaq_laneq_f32(c, b, a, 0) : vfmaq_laneq_f32(c, b, a, 1);
  return lane == 2 ? vfmaq_laneq_f32(c, b, a, 2) : vfmaq_laneq_f32(c, b, a, 3);
}
#define fr_fma_lane fr_fma_lane_neon

#if FR_DOT_GROUP == 2
/* Products under way at once: as many as the cycles that one takes. */
#define FR_PRODUCTS_AT_ONCE 6

/* Two vectors' weights share a register. */
FR_INLINE int16x8_t fr_products(int8x16_t x, const int8x16_t *row, int v) {
  return v % 2 ? vmull_high_s8(x, row[v / 2]) : vmull_s8(vget_low_s8(x), vget_low_s8(row[v / 2]));
}

FR_INLINE int16x8_t fr_add_products(int16x8_t sums, int8x16_t x, const int8x16_t *row, int v) {
  return v % 2 ? vmlal_high_s8(sums, x, row[v / 2])
               : vmlal_s8(sums, vget_low_s8(x), vget_low_s8(row[v / 2]));
}

/* Two steps. Their products are added in 16 bits if no weight is -128, and then widened once. */
FR_INLINE void fr_matmul_two_steps(fr_tile t, const int8_t *x, const int8_t *w, fr_i32v *sums) {
  const int count = t.rows * t.columns * t.vectors, pairs_steps = t.weight_bound == INT8_MAX;
  int8x16_t inputs[2][FR_TILE_VECTORS], rows[2][FR_TILE_VECTORS / 2];
  FR_EACH(step, 2) {
    FR_EACH(v, (t.vectors + 1) / 2) {
      rows[step][v] = fr_load_bytes(w + step * t.weight_strides[2] + v * FR_BYTES,
                                    2 * v + 1 < t.vectors ? FR_BYTES : FR_BYTES / 2);
    }
    FR_EACH(pixel, t.rows * t.columns) {
      int16_t pair;
      memcpy(&pair, x + fr_input_offset(t, pixel) + 2 * step, sizeof pair);
      inputs[step][pixel] = (int8x16_t)vdupq_n_s16(pair);
    }
  }
  __asm__ volatile("" ::: "memory");
  FR_EACH(step, pairs_steps ? 1 : 2) {
    FR_EACH(batch, (count + FR_PRODUCTS_AT_ONCE - 1) / FR_PRODUCTS_AT_ONCE) {
      const int first = batch * FR_PRODUCTS_AT_ONCE;
      const int size = (int)fr_min_index(FR_PRODUCTS_AT_ONCE, count - first);
      int16x8_t products[FR_PRODUCTS_AT_ONCE];
      FR_EACH(n, size) {
        const int pixel = (first + n) / t.vectors, v = (first + n) % t.vectors;
        int16x8_t started = fr_products(inputs[step][pixel], rows[step], v);
        FR_BY_NOW(started);
        products[n] = started;
      }
      FR_EACH(n, pairs_steps ? size : 0) {
        const int pixel = (first + n) / t.vectors, v = (first + n) % t.vectors;
        int16x8_t both = fr_add_products(products[n], inputs[1][pixel], rows[1], v);
        FR_BY_NOW(both);
        products[n] = both;
      }
      FR_EACH(n, size) {
        fr_i32v sum = vpadalq_s16(sums[first + n], products[n]);
        FR_BY_NOW(sum);
        sums[first + n] = sum;
      }
    }
  }
}

FR_INLINE ptrdiff_t fr_paired_steps(fr_tile t, const int8_t *x, const int8_t *w, uintptr_t *ahead,
                                    fr_i32v *sums) {
  const ptrdiff_t steps = t.depth / 4 * 2;
  FR_NO_UNROLL
  for (ptrdiff_t g = 0; g < steps; g += 2) {
    *ahead = fr_prefetch_step(*ahead, 2 * t.prefetch[1]);
    fr_matmul_two_steps(t, x + 2 * g, w + g * t.weight_strides[2], sums);
  }
  return steps;
}
#define fr_matmul_runs_i8 fr_paired_steps
#endif

#endif
