/* Microkernels that multiply by weights: matmul, which also serves dense convolution, and
 * depthwise.
 *
 * For 8-bit data the instruction set supplies a step that adds FR_DOT_GROUP products to each lane:
 *
 *   fr_dot_weight                        the type in which a weight is stored
 *   fr_dot_load(weights)                 a group of weights for each lane
 *   fr_dot_splat(input)                  one group of adjacent inputs, for every lane
 *   fr_dot_lanes(input, stride, n, count)  for each of `count` lanes, n inputs `stride` apart
 *   fr_dot(sums, inputs, weights)
 *
 * It may have a faster way through several steps, of which it gives one or both of these:
 *
 *   fr_matmul_runs_i8(t, input, weights, ahead, sums)   takes a tap's first steps; says how many
 *   fr_fma_lane(a, lane, b, c)                          c + a[lane] * b
 *
 * A microcontroller has 8-bit kernels of its own, in serial/ and helium/. */
#ifndef FERRULE_MATMUL_H
#define FERRULE_MATMUL_H

#include "ferrule_tile.h"

/* A vector of weights that take `size` bytes each: floats of four or two, or signed bytes. */
FR_INLINE fr_f32v fr_load_weights(fr_tile t, const void *weights, size_t size, ptrdiff_t at,
                                  ptrdiff_t count) {
  (void)t;
#ifdef FERRULE_HALF_H
  if (size == 2)
    return fr_load_halves((const int16_t *)weights + at, count, t.is_bfloat);
#endif
  if (size == 1)
    return fr_to_f32(fr_load_i8((const int8_t *)weights + at, count));
  return fr_load_f32((const float *)weights + at, count);
}

/* The weights of step `k`, less any zero points. */
FR_INLINE void fr_load_row_f32(fr_tile t, const void *weights, size_t size,
                               const float *zero_points, int has_zero_points, ptrdiff_t k,
                               fr_f32v *row) {
  if (t.prefetch[0] != 0 && t.prefetch[1] == 0)
    fr_prefetch_step((uintptr_t)weights +
                         (uintptr_t)(k * t.weight_strides[2] + t.prefetch[0]) * size,
                     t.channels * (ptrdiff_t)size);
  FR_EACH(v, t.vectors) {
    row[v] = fr_load_weights(t, weights, size, k * t.weight_strides[2] + v * FR_LANES,
                             fr_lanes_in(t, v, t.padded_weights));
    if (has_zero_points)
      row[v] -= fr_load_f32(zero_points + v * FR_LANES, fr_lanes_in(t, v, 0));
  }
}

#ifdef fr_fma_lane
/* As many steps as a vector has lanes, with one load for each pixel. */
FR_INLINE void fr_matmul_by_lane(fr_tile t, const float *x, fr_f32v rows[][FR_TILE_VECTORS],
                                 fr_f32v *sums) {
  fr_f32v inputs[FR_TILE_VECTORS];
  FR_EACH(pixel, t.rows * t.columns) {
    inputs[pixel] = fr_load_f32(x + fr_input_offset(t, pixel), FR_LANES);
  }
  __asm__ volatile("" ::: "memory");
  FR_EACH(lane, FR_LANES) {
    FR_EACH(n, t.rows * t.columns * t.vectors) {
      sums[n] = fr_fma_lane(inputs[n / t.vectors], lane, rows[lane][n % t.vectors], sums[n]);
    }
  }
}
#endif

FR_INLINE void fr_contract_f32(fr_tile t, const float *input, const void *weights, size_t size,
                               const float *zero_points, int has_zero_points, const float *bias,
                               float *output) {
  fr_f32v sums[FR_TILE_VECTORS];
  uintptr_t ahead = (uintptr_t)weights + (uintptr_t)t.prefetch[0] * size;
  fr_start_f32(t, bias, sums);
  FR_EACH_TAP(t, i, j) {
    const float *x = input + i * t.input_strides[2] + j * t.input_strides[3];
    const void *w = (const char *)weights +
                    (i * t.weight_strides[0] + j * t.weight_strides[1]) * (ptrdiff_t)size;
    ptrdiff_t k = 0;
#ifdef fr_fma_lane
    const ptrdiff_t by_lane = t.input_strides[4] == 1 ? t.depth - t.depth % FR_LANES : 0;
    FR_NO_UNROLL
    for (; k < by_lane; k += FR_LANES) {
      fr_f32v rows[FR_LANES][FR_TILE_VECTORS];
      ahead = fr_prefetch_step(ahead, FR_LANES * t.prefetch[1] * (ptrdiff_t)size);
      FR_EACH(lane, FR_LANES) {
        fr_load_row_f32(t, w, size, zero_points, has_zero_points, k + lane, rows[lane]);
      }
      fr_matmul_by_lane(t, x + k, rows, sums);
    }
#endif
    FR_NO_UNROLL
    for (; k < t.depth; ++k) {
      fr_f32v row[FR_TILE_VECTORS];
      ahead = fr_prefetch_step(ahead, t.prefetch[1] * (ptrdiff_t)size);
      fr_load_row_f32(t, w, size, zero_points, has_zero_points, k, row);
      FR_EACH(pixel, t.rows * t.columns) {
        const fr_f32v a = fr_splat_f32(x[fr_input_offset(t, pixel) + k * t.input_strides[4]]);
        fr_f32v *sum = sums + pixel * t.vectors;
        FR_EACH(v, t.vectors) { sum[v] = fr_fma(a, row[v], sum[v]); }
      }
    }
  }
  fr_finish_f32(t, sums, output);
}

FR_INLINE void fr_tile_matmul_f32(fr_tile t, const float *input, const float *weights,
                                  const float *bias, float *output) {
  fr_contract_f32(t, input, weights, sizeof *weights, NULL, 0, bias, output);
}

FR_INLINE void fr_tile_matmul_f32_i8(fr_tile t, const float *input, const int8_t *weights,
                                     const float *bias, float *output) {
  fr_contract_f32(t, input, weights, sizeof *weights, NULL, 0, bias, output);
}

/* The weights are f16 or bf16. ferrule_half.h must come before this header. */
FR_INLINE void fr_tile_matmul_f32_half(fr_tile t, const float *input, const int16_t *weights,
                                       const float *bias, float *output) {
  fr_contract_f32(t, input, weights, sizeof *weights, NULL, 0, bias, output);
}

/* Each channel's zero point is taken from its weights. Taken from the sums, it would cancel. */
FR_INLINE void fr_tile_matmul_f32_i8z(fr_tile t, const float *input, const int8_t *weights,
                                      const float *zero_points, const float *bias, float *output) {
  fr_contract_f32(t, input, weights, sizeof *weights, zero_points, 1, bias, output);
}

#ifndef FR_SERIAL_KERNELS
/* One group of the reduction, of which `count` inputs exist. */
FR_INLINE void fr_matmul_step_i8(fr_tile t, const int8_t *x, ptrdiff_t count,
                                 const fr_dot_weight *w, fr_i32v *sums) {
  fr_dot_weights row[FR_TILE_VECTORS];
  FR_EACH(v, t.vectors) { row[v] = fr_dot_load(w + v * FR_LANES * FR_DOT_GROUP); }
  FR_EACH(pixel, t.rows * t.columns) {
    int8_t padded[FR_DOT_GROUP] = {0};
    const int8_t *group = x + fr_input_offset(t, pixel);
    if (count < FR_DOT_GROUP)
      group = (const int8_t *)memcpy(padded, group, (size_t)count);
    const fr_dot_inputs a = fr_dot_splat(group);
    fr_i32v *sum = sums + pixel * t.vectors;
    FR_EACH(v, t.vectors) { sum[v] = fr_dot(sum[v], a, row[v]); }
  }
}

FR_INLINE void fr_tile_matmul_i8(fr_tile t, const int8_t *input, const fr_dot_weight *weights,
                                 const int32_t *bias, int32_t *output) {
  const ptrdiff_t groups = t.depth / FR_DOT_GROUP;
  fr_i32v sums[FR_TILE_VECTORS];
  uintptr_t ahead = (uintptr_t)weights + (uintptr_t)t.prefetch[0] * sizeof *weights;
  fr_start_i32(t, bias, sums);
  FR_EACH_TAP(t, i, j) {
    const int8_t *x = input + i * t.input_strides[2] + j * t.input_strides[3];
    const fr_dot_weight *w = weights + i * t.weight_strides[0] + j * t.weight_strides[1];
#ifdef fr_matmul_runs_i8
    const ptrdiff_t done = fr_matmul_runs_i8(t, x, w, &ahead, sums);
#else
    const ptrdiff_t done = 0;
#endif
    FR_NO_UNROLL
    for (ptrdiff_t g = done; g < groups; ++g) {
      ahead = fr_prefetch_step(ahead, t.prefetch[1] * (ptrdiff_t)sizeof *weights);
      fr_matmul_step_i8(t, x + g * FR_DOT_GROUP, FR_DOT_GROUP, w + g * t.weight_strides[2], sums);
    }
    /* A last, partial group ends where the input does; the weights it sees again are zero. */
    if (t.depth % FR_DOT_GROUP != 0) {
      const ptrdiff_t count = fr_min_index(t.depth, FR_DOT_GROUP);
      fr_matmul_step_i8(t, x + t.depth - count, count, w + groups * t.weight_strides[2], sums);
    }
  }
  fr_finish_i32(t, sums, output);
}
#endif

#ifdef fr_small_dot
/* For a depth that is a multiple of 8, and weights that the compiler has found too small to
 * overflow `fr_small_dot`. They are in groups of four. */
FR_INLINE void fr_tile_matmul_i8_small(fr_tile t, const int8_t *input, const int8_t *weights,
                                       const int32_t *bias, int32_t *output) {
  fr_i32v sums[FR_TILE_VECTORS];
  uintptr_t ahead = (uintptr_t)weights + (uintptr_t)t.prefetch[0];
  fr_start_i32(t, bias, sums);
  FR_EACH_TAP(t, i, j) {
    const int8_t *x = input + i * t.input_strides[2] + j * t.input_strides[3];
    const int8_t *w = weights + i * t.weight_strides[0] + j * t.weight_strides[1];
    FR_NO_UNROLL
    for (ptrdiff_t k = 0; k < t.depth; k += 8, w += 2 * t.weight_strides[2]) {
      ahead = fr_prefetch_step(ahead, 2 * t.prefetch[1]);
      FR_EACH(pixel, t.rows * t.columns) {
        const int8_t *eight = x + fr_input_offset(t, pixel) + k;
        const fr_dot_inputs halves[] = {fr_small_splat(eight), fr_small_splat(eight + 4)};
        FR_EACH(v, t.vectors) {
          const int8_t *first = w + v * FR_LANES * 4;
          fr_i32v *sum = &sums[pixel * t.vectors + v];
          *sum = fr_small_dot(*sum, halves, first, first + t.weight_strides[2], t.short_sum == 2);
        }
      }
    }
  }
  fr_finish_i32(t, sums, output);
}
#endif

/* Neighbouring windows overlap, and the C compiler merges their equal loads. */
FR_INLINE void fr_tile_depthwise_f32(fr_tile t, const float *input, const float *weights,
                                     const float *bias, float *output) {
  fr_f32v sums[FR_TILE_VECTORS];
  fr_start_f32(t, bias, sums);
  FR_NO_UNROLL
  for (ptrdiff_t i = 0; i < t.taps[0]; ++i) {
    FR_EACH(v, t.vectors) {
      const float *x = input + i * t.input_strides[2] + v * FR_LANES;
      const float *w = weights + i * t.weight_strides[2] + v * FR_LANES;
      FR_EACH(pixel, t.rows * t.columns) {
        fr_f32v *sum = &sums[pixel * t.vectors + v];
        FR_EACH(j, t.taps[1]) {
          *sum = fr_fma(
              fr_load_f32(x + fr_input_offset(t, pixel) + j * t.input_strides[3],
                          fr_lanes_in(t, v, 0)),
              fr_load_f32(w + j * t.weight_strides[1], fr_lanes_in(t, v, t.padded_weights)), *sum);
        }
      }
    }
  }
  fr_finish_f32(t, sums, output);
}

#if !defined(FR_SERIAL_KERNELS) && !defined(fr_tile_depthwise_i8)
/* `count` rows of every window, as one group. */
FR_INLINE void fr_depthwise_step_i8(fr_tile t, const int8_t *x, int count, const fr_dot_weight *w,
                                    fr_i32v *sums) {
  FR_EACH(v, t.vectors) {
    FR_EACH(pixel, t.rows * t.columns) {
      fr_i32v *sum = &sums[pixel * t.vectors + v];
      FR_EACH(j, t.taps[1]) {
        const int8_t *column =
            x + fr_input_offset(t, pixel) + j * t.input_strides[3] + v * FR_LANES;
        *sum = fr_dot(*sum, fr_dot_lanes(column, t.input_strides[2], count, fr_lanes_in(t, v, 0)),
                      fr_dot_load(w + j * t.weight_strides[1] + v * FR_LANES * FR_DOT_GROUP));
      }
    }
  }
}

FR_INLINE void fr_tile_depthwise_i8(fr_tile t, const int8_t *input, const fr_dot_weight *weights,
                                    const int32_t *bias, int32_t *output) {
  const ptrdiff_t groups = t.taps[0] / FR_DOT_GROUP, step = FR_DOT_GROUP * t.input_strides[2];
  fr_i32v sums[FR_TILE_VECTORS];
  fr_start_i32(t, bias, sums);
  FR_NO_UNROLL
  for (ptrdiff_t g = 0; g < groups; ++g)
    fr_depthwise_step_i8(t, input + g * step, FR_DOT_GROUP, weights + g * t.weight_strides[2],
                         sums);
  if (t.taps[0] % FR_DOT_GROUP != 0)
    fr_depthwise_step_i8(t, input + groups * step, (int)(t.taps[0] % FR_DOT_GROUP),
                         weights + groups * t.weight_strides[2], sums);
  fr_finish_i32(t, sums, output);
}
#endif

#endif
