/* Microkernels for 16-bit data, which sum in 64 bits.
 *
 * An instruction set may define fr_dot_i16(x, w): in each lane, the sum of the two products of its
 * halves. The weights of a matmul then come in groups of two. Otherwise all is plain C. */
#ifndef FERRULE_HALFWORDS_H
#define FERRULE_HALFWORDS_H

#include "ferrule_tile.h"

/* Inputs lie `lane_stride` apart along the channels, and a product fits 32 bits whatever the
 * input's sign. */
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

FR_INLINE void fr_tile_depthwise_i16(fr_tile t, const int16_t *input, const int16_t *weights,
                                     const int64_t *bias, int64_t *output) {
  fr_contract_i16(t, 1, 1, t.weight_strides[2], input, weights, bias, output);
}

#ifndef fr_dot_i16
FR_INLINE void fr_tile_matmul_i16(fr_tile t, const int16_t *input, const int16_t *weights,
                                  const int64_t *bias, int64_t *output) {
  fr_contract_i16(t, t.depth, 0, t.weight_strides[0], input, weights, bias, output);
}
#else
/* The most steps that an fr_long_sums takes. */
#define FR_MOST_LONG_STEPS 32767

/* Sums of 32-bit parts, without 64-bit lanes. `wrapped` has the sums modulo 2^32, and `high` those
 * of the parts' upper halves. The lower halves add up to less than 2^32, so the two tell all. */
typedef struct fr_long_sums {
  fr_i32v wrapped[FR_TILE_VECTORS], high[FR_TILE_VECTORS];
  /* Unsigned inputs are multiplied less 32768, which leaves that many times these to add. */
  fr_i32v weights[FR_TILE_VECTORS];
  uint32_t parts;
} fr_long_sums;

FR_INLINE void fr_clear_long_sums(fr_tile t, fr_long_sums *sums) {
  FR_EACH(n, t.rows * t.columns * t.vectors) { sums->wrapped[n] = sums->high[n] = fr_splat_i32(0); }
  FR_EACH(v, t.vectors) { sums->weights[v] = fr_splat_i32(0); }
  sums->parts = 0;
}

/* With weights of -32768 a part can be 2^31. It is then taken less one, which always fits. */
FR_INLINE int fr_part_excess(fr_tile t) { return t.weight_bound == 0; }

/* Adds steps `first` to `end`, as one part. A last, odd input is read with the one before it. */
FR_INLINE void fr_add_part_i16(fr_tile t, const int16_t *x, const int16_t *w, ptrdiff_t first,
                               ptrdiff_t end, fr_long_sums *sums) {
  const size_t bytes = (size_t)fr_min_index(t.depth, 2) * sizeof *x;
  const uint32_t centre = t.is_unsigned ? 0x80008000u : 0;
  fr_i32v parts[FR_TILE_VECTORS];
  FR_EACH(n, t.rows * t.columns * t.vectors) { parts[n] = fr_splat_i32(0); }
  FR_NO_UNROLL
  for (ptrdiff_t g = first; g < end; ++g) {
    const ptrdiff_t k =
        t.depth % 2 == 0 ? 2 * g : fr_max_index(fr_min_index(2 * g, t.depth - 2), 0);
    fr_i32v row[FR_TILE_VECTORS];
    FR_EACH(v, t.vectors) {
      memcpy(&row[v], w + g * t.weight_strides[2] + v * FR_LANES * 2, sizeof row[v]);
      if (t.is_unsigned)
        sums->weights[v] += fr_dot_i16(fr_splat_i32(0x00010001), row[v]);
    }
    FR_EACH(pixel, t.rows * t.columns) {
      int32_t pair = 0;
      memcpy(&pair, x + fr_input_offset(t, pixel) + k, bytes);
      const fr_i32v a = FR_SIGNED(FR_UNSIGNED(fr_splat_i32(pair)) ^ centre);
      fr_i32v *part = parts + pixel * t.vectors;
      FR_EACH(v, t.vectors) { part[v] += fr_dot_i16(a, row[v]); }
    }
  }
  FR_EACH(n, t.rows * t.columns * t.vectors) {
    const fr_i32v part = fr_sub_i32(parts[n], fr_splat_i32(fr_part_excess(t)));
    sums->wrapped[n] = fr_add_i32(sums->wrapped[n], part);
    sums->high[n] += part >> 16;
  }
  ++sums->parts;
}

/* Adds the sums to the output, and clears them. */
FR_INLINE void fr_flush_long_sums(fr_tile t, fr_long_sums *sums, int64_t *output) {
  int32_t high[FR_TILE_VECTORS * FR_LANES], low[FR_TILE_VECTORS * FR_LANES];
  int32_t weights[FR_TILE_VECTORS * FR_LANES];
  const int64_t excess = fr_part_excess(t) ? sums->parts : 0;
  FR_EACH(n, t.rows * t.columns * t.vectors) {
    const fr_i32v upper = FR_SIGNED(FR_UNSIGNED(sums->high[n]) << 16);
    fr_store_i32(high + n * FR_LANES, FR_LANES, sums->high[n]);
    fr_store_i32(low + n * FR_LANES, FR_LANES, fr_sub_i32(sums->wrapped[n], upper));
  }
  FR_EACH(v, t.vectors) { fr_store_i32(weights + v * FR_LANES, FR_LANES, sums->weights[v]); }
  for (int pixel = 0; pixel < t.rows * t.columns; ++pixel)
    for (ptrdiff_t n = 0; n < t.channels; ++n) {
      const ptrdiff_t at = (ptrdiff_t)pixel * t.vectors * FR_LANES + n;
      output[fr_output_offset(t, pixel) + n] += (int64_t)high[at] * 65536 + low[at] + excess +
                                                (t.is_unsigned ? (int64_t)weights[n] * 32768 : 0);
    }
  fr_clear_long_sums(t, sums);
}

FR_INLINE void fr_tile_matmul_i16(fr_tile t, const int16_t *input, const int16_t *weights,
                                  const int64_t *bias, int64_t *output) {
  const ptrdiff_t steps = (t.depth + 1) / 2;
  /* The smaller the weights, the more steps fit in a part. */
  const ptrdiff_t run = t.weight_bound == 0 ? 1 : INT16_MAX / t.weight_bound;
  const int flushes = t.taps[0] * t.taps[1] * steps > FR_MOST_LONG_STEPS;
  fr_long_sums sums;
  fr_clear_long_sums(t, &sums);
  for (int pixel = 0; pixel < t.rows * t.columns; ++pixel)
    for (ptrdiff_t n = 0; n < t.channels; ++n)
      output[fr_output_offset(t, pixel) + n] = t.has_bias ? bias[n] : 0;
  FR_EACH_TAP(t, i, j) {
    const int16_t *x = input + i * t.input_strides[2] + j * t.input_strides[3];
    const int16_t *w = weights + i * t.weight_strides[0] + j * t.weight_strides[1];
    for (ptrdiff_t first = 0; first < steps; first += FR_MOST_LONG_STEPS) {
      const ptrdiff_t end = fr_min_index(steps, first + FR_MOST_LONG_STEPS);
      FR_NO_UNROLL
      for (ptrdiff_t g = first; g < end; g += run)
        fr_add_part_i16(t, x, w, g, run == 1 ? g + 1 : fr_min_index(end, g + run), &sums);
      if (flushes)
        fr_flush_long_sums(t, &sums, output);
    }
  }
  fr_flush_long_sums(t, &sums, output);
}
#endif

#endif
