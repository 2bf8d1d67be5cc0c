/* The 8-bit depthwise convolution of a serial core: one vector of channels along a row of pixels,
 * one product at a time. Pairing bytes for a dot product would cost more than it saves. */
#ifndef FERRULE_SERIAL_DEPTHWISE_H
#define FERRULE_SERIAL_DEPTHWISE_H

#include "ferrule_serial_loops.h"

/* So many weights of a row fit in registers beside the sums. */
#define FR_HELD_TAPS 3

#if FR_LANES == 1
#define FR_KEEP_SUM FR_OPAQUE
#define FR_BARRIER() ((void)0)
#endif

#ifndef fr_load_i8_at
#define fr_load_i8_at(from, offset, count) fr_load_i8((from) + (offset), count)
#endif

/* `count` neighbouring taps of one row of the windows. Each input is loaded once, for all the
 * windows that it lies in: those start `step` taps apart. The taps' weights start at `w[first]`. */
FR_INLINE void fr_slide_taps(fr_tile t, int v, int step, int count, const int8_t *x,
                             const int8_t *w, ptrdiff_t first, fr_i32v *sums) {
  fr_i32v held[FR_HELD_TAPS];
  FR_EACH(j, count) { held[j] = fr_load_i8_at(w, first + j * t.weight_strides[1], FR_LANES); }
  FR_EACH(place, (t.columns - 1) * step + count) {
    const ptrdiff_t offset = place / step * t.input_strides[1] + place % step * t.input_strides[3];
    if (place % step < count) {
      const fr_i32v input = fr_load_i8_at(x, offset, fr_lanes_in(t, v, 0));
      FR_EACH(j, count) {
        const int pixel = (place - j) / step;
        if (place >= j && (place - j) % step == 0 && pixel < t.columns) {
          sums[pixel * t.vectors + v] += input * held[j];
          FR_KEEP_SUM(sums[pixel * t.vectors + v]);
        }
      }
    }
  }
}

FR_INLINE void fr_slide_row(fr_tile t, const int8_t *x, const int8_t *w, ptrdiff_t first,
                            fr_i32v *sums) {
  const int step = t.input_strides[1] == t.input_strides[3]
                       ? 1
                       : (t.input_strides[1] == 2 * t.input_strides[3] ? 2 : FR_HELD_TAPS);
  FR_OPAQUE(x);
  FR_EACH(v, t.vectors) {
    FR_EACH(part, (int)(t.taps[1] + FR_HELD_TAPS - 1) / FR_HELD_TAPS) {
      const int j = part * FR_HELD_TAPS;
      fr_slide_taps(t, v, step, (int)fr_min_index(t.taps[1] - j, FR_HELD_TAPS),
                    x + j * t.input_strides[3] + v * FR_LANES, w,
                    first + j * t.weight_strides[1] + v * FR_LANES, sums);
    }
  }
}

FR_INLINE void fr_tile_depthwise_i8(fr_tile t, const int8_t *input, const int8_t *weights,
                                    const int32_t *bias, int32_t *output) {
  fr_i32v sums[FR_TILE_VECTORS];
  FR_BARRIER();
  fr_start_i32(t, bias, sums);
  FR_EACH(row, t.rows) {
    const int8_t *x = input + row * t.input_strides[0];
    fr_i32v *row_sums = sums + row * t.columns * t.vectors;
    if (t.taps[0] * t.taps[1] <= FR_HELD_TAPS * FR_HELD_TAPS) {
      FR_EACH(i, (int)t.taps[0]) {
        fr_slide_row(t, x + i * t.input_strides[2], weights, i * t.weight_strides[2], row_sums);
      }
    } else {
      FR_NO_UNROLL
      for (ptrdiff_t i = 0; i < t.taps[0]; ++i)
        fr_slide_row(t, x + i * t.input_strides[2], weights + i * t.weight_strides[2], 0, row_sums);
    }
  }
  FR_BARRIER();
  fr_finish_i32(t, sums, output);
}

#endif
