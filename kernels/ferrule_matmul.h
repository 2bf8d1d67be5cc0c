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
 * A microcontroller has 8-bit kernels of its own, in serial/ and helium/. */
#ifndef FERRULE_MATMUL_H
#define FERRULE_MATMUL_H

#include "ferrule_tile.h"

#define FR_CACHE_LINE 64

/* The address is an integer, since it may run past the end of the weights. */
FR_INLINE uintptr_t fr_prefetch_step(uintptr_t ahead, ptrdiff_t bytes) {
  FR_EACH(line, (int)((bytes + FR_CACHE_LINE - 1) / FR_CACHE_LINE)) {
    FR_PREFETCH(ahead + (uintptr_t)line * FR_CACHE_LINE); /* NOLINT(performance-no-int-to-ptr) */
  }
  return ahead + (uintptr_t)bytes;
}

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

FR_INLINE void fr_contract_f32(fr_tile t, const float *input, const void *weights, size_t size,
                               const float *zero_points, int has_zero_points, const float *bias,
                               float *output) {
  fr_f32v sums[FR_TILE_VECTORS];
  uintptr_t ahead = (uintptr_t)weights + (uintptr_t)t.prefetch[0] * size;
  fr_start_f32(t, bias, sums);
  FR_NO_UNROLL
  for (ptrdiff_t i = 0; i < t.taps[0]; ++i) {
    FR_NO_UNROLL
    for (ptrdiff_t j = 0; j < t.taps[1]; ++j) {
      const float *x = input + i * t.input_strides[2] + j * t.input_strides[3];
      const void *w = (const char *)weights +
                      (i * t.weight_strides[0] + j * t.weight_strides[1]) * (ptrdiff_t)size;
      FR_NO_UNROLL
      for (ptrdiff_t k = 0; k < t.depth; ++k) {
        fr_f32v row[FR_TILE_VECTORS];
        ahead = fr_prefetch_step(ahead, t.prefetch[1] * (ptrdiff_t)size);
        FR_EACH(v, t.vectors) {
          row[v] = fr_load_weights(t, w, size, k * t.weight_strides[2] + v * FR_LANES,
                                   fr_lanes_in(t, v, t.padded_weights));
          if (has_zero_points)
            row[v] -= fr_load_f32(zero_points + v * FR_LANES, fr_lanes_in(t, v, 0));
        }
        FR_EACH(pixel, t.rows * t.columns) {
          const fr_f32v a = fr_splat_f32(x[fr_input_offset(t, pixel) + k * t.input_strides[4]]);
          fr_f32v *sum = sums + pixel * t.vectors;
          FR_EACH(v, t.vectors) { sum[v] = fr_fma(a, row[v], sum[v]); }
        }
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
  FR_NO_UNROLL
  for (ptrdiff_t i = 0; i < t.taps[0]; ++i) {
    FR_NO_UNROLL
    for (ptrdiff_t j = 0; j < t.taps[1]; ++j) {
      const int8_t *x = input + i * t.input_strides[2] + j * t.input_strides[3];
      const fr_dot_weight *w = weights + i * t.weight_strides[0] + j * t.weight_strides[1];
      FR_NO_UNROLL
      for (ptrdiff_t g = 0; g < groups; ++g) {
        ahead = fr_prefetch_step(ahead, t.prefetch[1] * (ptrdiff_t)sizeof *weights);
        fr_matmul_step_i8(t, x + g * FR_DOT_GROUP, FR_DOT_GROUP, w + g * t.weight_strides[2], sums);
      }
      /* A last, partial group ends where the input does; the weights it sees again are zero. */
      if (t.depth % FR_DOT_GROUP != 0) {
        const ptrdiff_t count = fr_min_index(t.depth, FR_DOT_GROUP);
        fr_matmul_step_i8(t, x + t.depth - count, count, w + groups * t.weight_strides[2], sums);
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

#ifndef FR_SERIAL_KERNELS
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

/* 16-bit data sums in 64 bits, as plain C. Inputs lie `lane_stride` apart along the channels, and a
 * product fits 32 bits whatever the input's sign. */
FR_INLINE void fr_contract_i16(fr_tile t, ptrdiff_t depth, ptrdiff_t lane_stride,
                               ptrdiff_t row_stride, const int16_t *input, const int16_t *weights,
                               const int64_t *bias, int64_t *output) {
  int64_t sums[FR_WIDE_COLUMNS][FR_WIDE_CHANNELS] = {{0}};
  for (ptrdiff_t i = 0; i < t.taps[0]; ++i)
    for (ptrdiff_t j = 0; j < t.taps[1]; ++j)
      for (ptrdiff_t k = 0; k < depth; ++k) {
        const int16_t *w =
            weights + i * row_stride + j * t.weight_strides[1] + k * t.weight_strides[2];
        FR_EACH(pixel, t.columns) {
          const int16_t *x = input + fr_input_offset(t, pixel) + i * t.input_strides[2] +
                             j * t.input_strides[3] + k;
          for (ptrdiff_t n = 0; n < t.channels; ++n) {
            const int32_t a = t.is_unsigned ? (uint16_t)x[n * lane_stride] : x[n * lane_stride];
            sums[pixel][n] += (int32_t)(a * w[n]);
          }
        }
      }
  for (int pixel = 0; pixel < t.columns; ++pixel)
    for (ptrdiff_t n = 0; n < t.channels; ++n)
      output[fr_output_offset(t, pixel) + n] = sums[pixel][n] + (t.has_bias ? bias[n] : 0);
}

FR_INLINE void fr_tile_matmul_i16(fr_tile t, const int16_t *input, const int16_t *weights,
                                  const int64_t *bias, int64_t *output) {
  fr_contract_i16(t, t.depth, 0, t.weight_strides[0], input, weights, bias, output);
}

FR_INLINE void fr_tile_depthwise_i16(fr_tile t, const int16_t *input, const int16_t *weights,
                                     const int64_t *bias, int64_t *output) {
  fr_contract_i16(t, 1, 1, t.weight_strides[2], input, weights, bias, output);
}

#endif
