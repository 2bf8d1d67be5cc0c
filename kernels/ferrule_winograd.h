/* The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3), on one vector of channels. A transform
 * of a square is a transform of its columns and then of its rows. The compiler's WinogradMatrices.h
 * gives the matrices. */
#ifndef FERRULE_WINOGRAD_H
#define FERRULE_WINOGRAD_H

#include "ferrule_tile.h"

#define FR_ROOT_TWO 1.41421356f
#define FR_ROOT_HALF 0.707106781f

FR_INLINE fr_f32v fr_add_times(fr_f32v sum, float factor, fr_f32v x) {
  return fr_fma(fr_splat_f32(factor), x, sum);
}

#define FR_TO_FOUR_POINTS(d, result)                                                               \
  ((result)[0] = (d)[0] - (d)[2], (result)[1] = (d)[1] + (d)[2], (result)[2] = (d)[2] - (d)[1],    \
   (result)[3] = (d)[1] - (d)[3])

FR_INLINE void fr_to_points(int points, const fr_f32v *d, fr_f32v *result) {
  if (points == 4) {
    FR_TO_FOUR_POINTS(d, result);
    return;
  }
  const fr_f32v even1 = fr_add_times(d[4], -2, d[2]), odd1 = fr_add_times(d[3], -2, d[1]);
  const fr_f32v even2 = fr_add_times(d[4], -0.5f, d[2]), odd2 = fr_add_times(d[3], -0.5f, d[1]);
  result[0] = fr_add_times(d[0], -0.5f, d[2]) + even1;
  result[1] = fr_add_times(even1, FR_ROOT_HALF, odd1);
  result[2] = fr_add_times(even1, FR_ROOT_HALF, -odd1);
  result[3] = fr_add_times(even2, FR_ROOT_TWO, odd2);
  result[4] = fr_add_times(even2, FR_ROOT_TWO, -odd2);
  result[5] = fr_add_times(fr_add_times(d[5], -0.5f, d[3]), -2, odd2);
}

FR_INLINE void fr_from_points(int points, const fr_f32v *m, fr_f32v *result) {
  const fr_f32v sum1 = m[1] + m[2], difference1 = m[1] - m[2];
  if (points == 4) {
    result[0] = m[0] + sum1;
    result[1] = difference1 - m[3];
    return;
  }
  const fr_f32v sum2 = m[3] + m[4], difference2 = m[3] - m[4];
  result[0] = fr_add_times(fr_add_times(m[0], FR_ROOT_TWO, sum1), 0.5f, sum2);
  result[1] = fr_add_times(difference1, FR_ROOT_HALF, difference2);
  result[2] = fr_add_times(sum2, FR_ROOT_HALF, sum1);
  result[3] = fr_add_times(fr_add_times(m[5], 0.5f, difference1), FR_ROOT_TWO, difference2);
}

/* Applies `transform` to the columns and then the rows of a square of `vector`s. `load` is the
 * vector at the input's offset `from`, and `store` puts `result` at the output's offset `to`. */
#define FR_TRANSFORM_SQUARE(t, vector, transform, load, store)                                     \
  const int points = (int)(t).taps[0];                                                             \
  vector columns[FR_MOST_POINTS][FR_MOST_POINTS], line[FR_MOST_POINTS], results[FR_MOST_POINTS];   \
  FR_EACH(j, points) {                                                                             \
    FR_EACH(i, points) {                                                                           \
      const ptrdiff_t from = i * (t).input_strides[2] + j * (t).input_strides[3];                  \
      line[i] = load;                                                                              \
    }                                                                                              \
    transform(points, line, columns[j]);                                                           \
  }                                                                                                \
  FR_EACH(row, (t).rows) {                                                                         \
    FR_EACH(j, points) { line[j] = columns[j][row]; }                                              \
    transform(points, line, results);                                                              \
    FR_EACH(column, (t).columns) {                                                                 \
      const ptrdiff_t to = fr_output_offset(t, row * (t).columns + column);                        \
      const vector result = results[column];                                                       \
      store;                                                                                       \
    }                                                                                              \
  }                                                                                                \
  (void)0

FR_INLINE void fr_tile_winograd_input_f32(fr_tile t, const float *input, float *output) {
  FR_TRANSFORM_SQUARE(t, fr_f32v, fr_to_points, fr_load_f32(input + from, t.channels),
                      fr_store_f32(output + to, fr_lanes_in(t, 0, t.padded_output), result));
}

FR_INLINE void fr_tile_winograd_output_f32(fr_tile t, const float *input, const float *bias,
                                           float *output) {
  FR_TRANSFORM_SQUARE(t, fr_f32v, fr_from_points, fr_load_f32(input + from, t.channels),
                      fr_store_f32(output + to, fr_lanes_in(t, 0, t.padded_output),
                                   t.has_bias ? result + fr_load_f32(bias, t.channels) : result));
}

/* Whether the transforms may take a square of pixels: `loop.is_balanced` defines the test. A sum of
 * squares is finite only if every value is, and is below 2^64. */
FR_INLINE int fr_is_balanced(int points, ptrdiff_t channels, const float *input,
                             ptrdiff_t row_stride, ptrdiff_t column_stride, const float *gains,
                             float ratio) {
  const int first = points / 2 - 1;
  fr_f32v all = fr_splat_f32(0), middle[4];
  FR_EACH(pixel, 4) { middle[pixel] = all; }
  FR_NO_UNROLL
  for (ptrdiff_t n = 0; n < channels; n += FR_LANES) {
    const ptrdiff_t count =
        channels % FR_LANES == 0 ? FR_LANES : fr_min_index(channels - n, FR_LANES);
    const fr_f32v gain = fr_load_f32(gains + n, count);
    fr_f32v square = fr_splat_f32(0);
    FR_EACH(i, points) {
      fr_f32v row = fr_splat_f32(0);
      FR_EACH(j, points) {
        const fr_f32v x = fr_load_f32(input + i * row_stride + j * column_stride + n, count);
        row = fr_fma(x, x, row);
        if ((i == first || i == first + 1) && (j == first || j == first + 1)) {
          const int pixel = (i - first) * 2 + j - first;
          middle[pixel] = fr_fma(x * x, gain, middle[pixel]);
        }
      }
      square += row;
    }
    all = fr_fma(square, gain, all);
  }
  const float energy = fr_reduce_add(all);
  int is_balanced = energy < INFINITY;
  FR_EACH(pixel, 4) { is_balanced &= energy <= ratio * fr_reduce_add(middle[pixel]); }
  return is_balanced;
}

#endif
