/* Microkernels that reduce the window of one pixel. The caller has clipped it to the image. */
#ifndef FERRULE_POOL_H
#define FERRULE_POOL_H

#include "ferrule_tile.h"

FR_INLINE ptrdiff_t fr_tap_offset(fr_tile t, ptrdiff_t i, ptrdiff_t j, int v) {
  return i * t.input_strides[2] + j * t.input_strides[3] + (ptrdiff_t)v * FR_LANES;
}

FR_INLINE void fr_pool_f32(fr_tile t, int is_max, const float *input, float *output) {
  fr_f32v sums[FR_TILE_VECTORS];
  FR_EACH(v, t.vectors) { sums[v] = fr_splat_f32(is_max ? -INFINITY : 0.0f); }
  for (ptrdiff_t i = 0; i < t.taps[0]; ++i)
    for (ptrdiff_t j = 0; j < t.taps[1]; ++j)
      FR_EACH(v, t.vectors) {
        const fr_f32v x = fr_load_f32(input + fr_tap_offset(t, i, j, v), fr_lanes_in(t, v, 0));
        if (is_max)
          sums[v] = fr_max_f32(sums[v], x);
        else
          sums[v] += x;
      }
  fr_finish_f32(t, sums, output);
}

FR_INLINE void fr_tile_max_f32(fr_tile t, const float *input, float *output) {
  fr_pool_f32(t, 1, input, output);
}

FR_INLINE void fr_tile_sum_f32(fr_tile t, const float *input, float *output) {
  fr_pool_f32(t, 0, input, output);
}

FR_INLINE void fr_tile_sum_i8(fr_tile t, const int8_t *input, int32_t *output) {
  fr_i32v sums[FR_TILE_VECTORS];
  FR_EACH(v, t.vectors) {
    sums[v] = fr_splat_i32(-t.zero_point * (int32_t)(t.taps[0] * t.taps[1]));
  }
  for (ptrdiff_t i = 0; i < t.taps[0]; ++i)
    for (ptrdiff_t j = 0; j < t.taps[1]; ++j)
      FR_EACH(v, t.vectors) {
        const int8_t *x = input + fr_tap_offset(t, i, j, v);
        const ptrdiff_t count = fr_lanes_in(t, v, 0);
        sums[v] += t.is_unsigned ? fr_load_u8(x, count) : fr_load_i8(x, count);
      }
  fr_finish_i32(t, sums, output);
}

/* Bytes need no widening, so a register holds FR_BYTES of them. */
FR_INLINE void fr_tile_max_i8(fr_tile t, const int8_t *input, int8_t *output) {
  const int registers = (t.vectors * FR_LANES + FR_BYTES - 1) / FR_BYTES;
  fr_bytes most[FR_TILE_VECTORS];
  FR_EACH(r, registers) { most[r] = fr_splat_bytes(t.is_unsigned ? 0 : INT8_MIN); }
  for (ptrdiff_t i = 0; i < t.taps[0]; ++i)
    for (ptrdiff_t j = 0; j < t.taps[1]; ++j)
      FR_EACH(r, registers) {
        const fr_bytes x = fr_load_bytes(input + fr_tap_offset(t, i, j, 0) + r * FR_BYTES,
                                         fr_min_index(t.channels - r * FR_BYTES, FR_BYTES));
        most[r] = fr_max_bytes(most[r], x, t.is_unsigned);
      }
  FR_EACH(r, registers) {
    fr_store_bytes(output + r * FR_BYTES, fr_min_index(t.channels - r * FR_BYTES, FR_BYTES),
                   most[r]);
  }
}

#endif
