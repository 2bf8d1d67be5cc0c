/* The 8-bit matmul of a scalar core, on the steps that ferrule_matmul.h describes. */
#ifndef FERRULE_SERIAL_MATMUL_H
#define FERRULE_SERIAL_MATMUL_H

#include "ferrule_serial_loops.h"

FR_INLINE fr_dot_inputs fr_serial_inputs(const int8_t *x, ptrdiff_t count) {
  int8_t padded[FR_DOT_GROUP] = {0};
  return fr_dot_splat(count < FR_DOT_GROUP ? (const int8_t *)memcpy(padded, x, (size_t)count) : x);
}

#ifndef fr_dot_load_pair
FR_INLINE void fr_dot_load_pair(const fr_dot_weight *weights, fr_dot_weights *pair) {
  pair[0] = fr_dot_load(weights);
  pair[1] = fr_dot_load(weights + FR_DOT_GROUP);
}
#endif

/* Keeps the C compiler from putting off a sum's additions, and holding their terms meanwhile. */
#ifndef FR_KEEP_DOT
#define FR_KEEP_DOT FR_OPAQUE
#endif

/* Loads the weights of channel `v`, unless they came with those before. */
FR_INLINE void fr_serial_weights(fr_tile t, const fr_dot_weight *w, int v,
                                 fr_dot_weights *weights) {
  if (v % 2 == 0 && v + 1 < t.vectors)
    fr_dot_load_pair(w + v * FR_DOT_GROUP, weights + v);
  else if (v % 2 == 0)
    weights[v] = fr_dot_load(w + v * FR_DOT_GROUP);
}

/* The shorter side of the tile stays in registers while the other passes by. */
FR_INLINE void fr_serial_step(fr_tile t, const int8_t *x, ptrdiff_t count, const fr_dot_weight *w,
                              fr_i32v *sums) {
  const int pixels = t.rows * t.columns;
  fr_dot_inputs inputs[FR_TILE_VECTORS];
  fr_dot_weights weights[FR_TILE_VECTORS];
  if (pixels < t.vectors) {
    FR_EACH(pixel, pixels) {
      inputs[pixel] = fr_serial_inputs(x + fr_input_offset(t, pixel), count);
    }
    FR_EACH(v, t.vectors) {
      fr_serial_weights(t, w, v, weights);
      FR_EACH(pixel, pixels) {
        sums[pixel * t.vectors + v] =
            fr_dot(sums[pixel * t.vectors + v], inputs[pixel], weights[v]);
        FR_KEEP_DOT(sums[pixel * t.vectors + v]);
      }
    }
    return;
  }
  FR_EACH(v, t.vectors) { fr_serial_weights(t, w, v, weights); }
  FR_EACH(pixel, pixels) {
    const fr_dot_inputs input = fr_serial_inputs(x + fr_input_offset(t, pixel), count);
    FR_EACH(v, t.vectors) {
      sums[pixel * t.vectors + v] = fr_dot(sums[pixel * t.vectors + v], input, weights[v]);
      FR_KEEP_DOT(sums[pixel * t.vectors + v]);
    }
  }
}

/* An instruction set may take several steps at once, and then gives 1. */
#ifndef fr_dot_steps
#define fr_dot_steps(t, x, w, steps, sums) 0
#endif

/* Moves both pointers past the steps. */
FR_INLINE void fr_serial_steps(fr_tile t, const int8_t **x, const fr_dot_weight **w, int steps,
                               fr_i32v *sums) {
  if (steps == 0 || fr_dot_steps(t, x, w, steps, sums))
    return;
  FR_OPAQUE(*x);
  FR_OPAQUE(*w);
  FR_EACH(g, steps) {
    fr_serial_step(t, *x + g * FR_DOT_GROUP, FR_DOT_GROUP, *w + g * t.weight_strides[2], sums);
  }
  *x += steps * FR_DOT_GROUP;
  *w += steps * t.weight_strides[2];
}

/* The whole depth under one tap. A last, partial group ends where the input does. */
FR_INLINE void fr_serial_tap(fr_tile t, const int8_t *x, const fr_dot_weight *w, fr_i32v *sums) {
  const ptrdiff_t groups = t.depth / FR_DOT_GROUP, looped = fr_looped_steps(groups);
  if (looped > 0) {
    const fr_dot_weight *const end = w + looped * t.weight_strides[2];
    FR_NO_UNROLL
    do
      fr_serial_steps(t, &x, &w, FR_SERIAL_STEPS, sums);
    while (w != end);
  }
  fr_serial_steps(t, &x, &w, (int)(groups - looped), sums);
  if (groups == 0 && t.depth > 0) {
    fr_serial_step(t, x, t.depth, w, sums);
  } else if (t.depth % FR_DOT_GROUP != 0) {
    x -= FR_DOT_GROUP - t.depth % FR_DOT_GROUP;
    fr_serial_steps(t, &x, &w, 1, sums);
  }
}

FR_INLINE void fr_tile_matmul_i8(fr_tile t, const int8_t *input, const fr_dot_weight *weights,
                                 const int32_t *bias, int32_t *output) {
  fr_i32v sums[FR_TILE_VECTORS];
  fr_start_i32(t, bias, sums);
  if (t.taps[1] == 1 &&
      t.taps[0] * ((t.depth + FR_DOT_GROUP - 1) / FR_DOT_GROUP) <= 2 * FR_SERIAL_STEPS) {
    FR_EACH(i, (int)t.taps[0]) {
      fr_serial_tap(t, input + i * t.input_strides[2], weights + i * t.weight_strides[0], sums);
    }
  } else {
    FR_NO_UNROLL
    for (ptrdiff_t i = 0; i < t.taps[0]; ++i) {
      FR_NO_UNROLL
      for (ptrdiff_t j = 0; j < t.taps[1]; ++j)
        fr_serial_tap(t, input + i * t.input_strides[2] + j * t.input_strides[3],
                      weights + i * t.weight_strides[0] + j * t.weight_strides[1], sums);
    }
  }
  fr_finish_i32(t, sums, output);
}

#endif
