/* Runs of a matmul's steps, in the order that suits an in-order core: all loads first, and no
 * instruction close behind the one that it waits for. */
#ifndef FERRULE_NEON_RUNS_H
#define FERRULE_NEON_RUNS_H

#include "ferrule_tile.h"

/* With intrinsics GCC copies each lane to a register of its own, starts more work than there are
 * registers for, and spills. These instructions stay as they are written. */
#define FR_IN_ORDER __asm__ volatile

/* c + a[lane] * b */
FR_INLINE fr_f32v fr_fma_lane_neon(fr_f32v a, int lane, fr_f32v b, fr_f32v c) {
  if (lane == 0)
    FR_IN_ORDER("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(c) : "w"(b), "w"(a));
  else if (lane == 1)
    FR_IN_ORDER("fmla %0.4s, %1.4s, %2.s[1]" : "+w"(c) : "w"(b), "w"(a));
  else if (lane == 2)
    FR_IN_ORDER("fmla %0.4s, %1.4s, %2.s[2]" : "+w"(c) : "w"(b), "w"(a));
  else
    FR_IN_ORDER("fmla %0.4s, %1.4s, %2.s[3]" : "+w"(c) : "w"(b), "w"(a));
  return c;
}
#define fr_fma_lane fr_fma_lane_neon

#if FR_DOT_GROUP == 4
/* fr_dot, with the inputs that lie in one lane of `x`. */
FR_INLINE fr_i32v fr_dot_lane(fr_i32v sums, int8x16_t x, int lane, int8x16_t w) {
  if (lane == 0)
    FR_IN_ORDER("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(w), "w"(x));
  else if (lane == 1)
    FR_IN_ORDER("sdot %0.4s, %1.16b, %2.4b[1]" : "+w"(sums) : "w"(w), "w"(x));
  else if (lane == 2)
    FR_IN_ORDER("sdot %0.4s, %1.16b, %2.4b[2]" : "+w"(sums) : "w"(w), "w"(x));
  else
    FR_IN_ORDER("sdot %0.4s, %1.16b, %2.4b[3]" : "+w"(sums) : "w"(w), "w"(x));
  return sums;
}

/* As many steps at a time as a vector has lanes, with one load for each pixel. */
FR_INLINE ptrdiff_t fr_steps_by_lane(fr_tile t, const int8_t *x, const int8_t *w, uintptr_t *ahead,
                                     fr_i32v *sums) {
  const ptrdiff_t steps = t.depth / FR_BYTES * FR_LANES;
  FR_NO_UNROLL
  for (ptrdiff_t g = 0; g < steps; g += FR_LANES) {
    int8x16_t inputs[FR_TILE_VECTORS], row[FR_TILE_VECTORS];
    *ahead = fr_prefetch_step(*ahead, FR_LANES * t.prefetch[1]);
    FR_EACH(pixel, t.rows * t.columns) {
      inputs[pixel] = vld1q_s8(x + fr_input_offset(t, pixel) + g * FR_DOT_GROUP);
    }
    FR_EACH(lane, FR_LANES) {
      FR_EACH(v, t.vectors) {
        row[v] = vld1q_s8(w + (g + lane) * t.weight_strides[2] + v * FR_BYTES);
      }
      FR_EACH(n, t.rows * t.columns * t.vectors) {
        sums[n] = fr_dot_lane(sums[n], inputs[n / t.vectors], lane, row[n % t.vectors]);
      }
    }
  }
  return steps;
}
#define fr_matmul_runs_i8 fr_steps_by_lane
#else
/* The first or the second pair of bytes, in every halfword. */
FR_INLINE int8x16_t fr_spread_pair(float pairs, int which) {
  int8x16_t spread;
  if (which == 0)
    FR_IN_ORDER("dup %0.8h, %1.h[0]" : "=w"(spread) : "w"(pairs));
  else
    FR_IN_ORDER("dup %0.8h, %1.h[1]" : "=w"(spread) : "w"(pairs));
  return spread;
}

/* The operands of two steps, for one pixel and two vectors of channels. */
typedef struct fr_two_steps {
  int8x16_t x[2], w[2];
  fr_i32v sums[2];
} fr_two_steps;

/* Three of those at once, which keeps six products under way in v26 to v31: as many as the cycles
 * that one takes. */
#define FR_MULTIPLY_ONE(op, step, n, low, high)                                                    \
  op " v" #low ".8h, %[x" #n #step "].8b, %[w" #n #step "].8b\n" op "2 v" #high                    \
     ".8h, %[x" #n #step "].16b, %[w" #n #step "].16b\n"
#define FR_MULTIPLY_SIX(op, step)                                                                  \
  FR_MULTIPLY_ONE(op, step, a, 26, 27)                                                             \
  FR_MULTIPLY_ONE(op, step, b, 28, 29) FR_MULTIPLY_ONE(op, step, c, 30, 31)
#define FR_WIDEN_SIX                                                                               \
  "sadalp %0.4s, v26.8h\nsadalp %1.4s, v27.8h\nsadalp %2.4s, v28.8h\n"                             \
  "sadalp %3.4s, v29.8h\nsadalp %4.4s, v30.8h\nsadalp %5.4s, v31.8h\n"
#define FR_SUMS_OF(n) "+&w"((n)->sums[0]), "+&w"((n)->sums[1])
#define FR_FACTORS_OF(n)                                                                           \
  [x##n##0] "w"((n)->x[0]), [x##n##1] "w"((n)->x[1]), [w##n##0] "w"((n)->w[0]),                    \
      [w##n##1] "w"((n)->w[1])
#define FR_ON_THREE(instructions)                                                                  \
  FR_IN_ORDER(instructions : FR_SUMS_OF(a), FR_SUMS_OF(b), FR_SUMS_OF(c) : FR_FACTORS_OF(a),       \
              FR_FACTORS_OF(b), FR_FACTORS_OF(c) : "v26", "v27", "v28", "v29", "v30", "v31")

/* If no weight is -128, the products of both steps add up in 16 bits and are widened once. */
FR_INLINE void fr_take_two_steps(fr_tile t, fr_two_steps *a, fr_two_steps *b, fr_two_steps *c) {
  if (t.weight_bound == INT8_MAX)
    FR_ON_THREE(FR_MULTIPLY_SIX("smull", 0) FR_MULTIPLY_SIX("smlal", 1) FR_WIDEN_SIX);
  else
    FR_ON_THREE(FR_MULTIPLY_SIX("smull", 0) FR_WIDEN_SIX FR_MULTIPLY_SIX("smull", 1) FR_WIDEN_SIX);
}

FR_INLINE void fr_matmul_two_steps(fr_tile t, const int8_t *x, const int8_t *w, fr_i32v *sums) {
  const int pixels = t.rows * t.columns, widths = (t.vectors + 1) / 2;
  float pairs[FR_TILE_VECTORS]; /* only so that they are loaded into vector registers */
  int8x16_t inputs[2][FR_TILE_VECTORS], rows[2][FR_TILE_VECTORS / 2];
  FR_EACH(pixel, pixels) { memcpy(&pairs[pixel], x + fr_input_offset(t, pixel), sizeof *pairs); }
  FR_EACH(step, 2) {
    FR_EACH(v, widths) {
      rows[step][v] = fr_load_bytes(w + step * t.weight_strides[2] + v * FR_BYTES,
                                    2 * v + 1 < t.vectors ? FR_BYTES : FR_BYTES / 2);
    }
  }
  FR_IN_ORDER("" :: : "memory");
  FR_EACH(step, 2) {
    FR_EACH(pixel, pixels) { inputs[step][pixel] = fr_spread_pair(pairs[pixel], step); }
  }
  FR_EACH(batch, (pixels * widths + 2) / 3) {
    fr_two_steps three[3];
    /* Past the tile's edge, work is repeated and thrown away. */
    FR_EACH(i, 3) {
      const int n = (3 * batch + i) % (pixels * widths), pixel = n / widths, v = n % widths;
      FR_EACH(half, 2) {
        three[i].x[half] = inputs[half][pixel];
        three[i].w[half] = rows[half][v];
        three[i].sums[half] = sums[pixel * t.vectors + (2 * v + half) % t.vectors];
      }
    }
    fr_take_two_steps(t, &three[0], &three[1], &three[2]);
    FR_EACH(i, 6) {
      const int n = 3 * batch + i / 2, v = n % widths * 2 + i % 2;
      if (n < pixels * widths && v < t.vectors)
        sums[n / widths * t.vectors + v] = three[i / 2].sums[i % 2];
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

/* Taps of a window's row that are loaded together. */
#define FR_TAPS_AT_ONCE 3

FR_INLINE int16x8_t fr_load_widened(const int8_t *from, ptrdiff_t count) {
  return vmovl_s8(vget_low_s8(fr_load_bytes(from, count)));
}

/* Adds the products of one half of eight channels. */
FR_INLINE fr_i32v fr_add_half(fr_i32v sums, int16x8_t x, int16x8_t w, int half) {
  if (half == 0)
    FR_IN_ORDER("smlal %0.4s, %1.4h, %2.4h" : "+w"(sums) : "w"(x), "w"(w));
  else
    FR_IN_ORDER("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(x), "w"(w));
  return sums;
}

/* Up to FR_TAPS_AT_ONCE taps from `first`, for vectors `v` and `v + 1`. */
FR_INLINE void fr_depthwise_taps(fr_tile t, const int8_t *x, const int8_t *w, ptrdiff_t first,
                                 int v, fr_i32v *sums) {
  const int halves = v + 1 < t.vectors ? 2 : 1;
  const ptrdiff_t channels = fr_min_index(2 * FR_LANES, t.channels - v * FR_LANES);
  int16x8_t inputs[FR_TAPS_AT_ONCE][FR_TILE_VECTORS], weights[FR_TAPS_AT_ONCE];
  FR_EACH(j, FR_TAPS_AT_ONCE) {
    const ptrdiff_t tap = fr_min_index(first + j, t.taps[1] - 1);
    weights[j] = fr_load_widened(w + tap * t.weight_strides[1], halves * FR_LANES);
    FR_EACH(pixel, t.rows * t.columns) {
      inputs[j][pixel] =
          fr_load_widened(x + fr_input_offset(t, pixel) + tap * t.input_strides[3], channels);
    }
  }
  FR_IN_ORDER("" :: : "memory");
  FR_EACH(j, FR_TAPS_AT_ONCE) {
    FR_EACH(pixel, t.rows * t.columns) {
      fr_i32v *sum = sums + pixel * t.vectors + v;
      FR_EACH(half, 2) {
        if (first + j < t.taps[1] && half < halves)
          sum[half] = fr_add_half(sum[half], inputs[j][pixel], weights[j], half);
      }
    }
  }
}

/* Eight channels at a time, widened to halfwords. The weights come in groups of one. */
FR_INLINE void fr_depthwise_widened(fr_tile t, const int8_t *input, const int8_t *weights,
                                    const int32_t *bias, int32_t *output) {
  fr_i32v sums[FR_TILE_VECTORS];
  fr_start_i32(t, bias, sums);
  FR_NO_UNROLL
  for (ptrdiff_t i = 0; i < t.taps[0]; ++i) {
    FR_EACH(pair, (t.vectors + 1) / 2) {
      const int8_t *x = input + i * t.input_strides[2] + 2 * pair * FR_LANES;
      const int8_t *w = weights + i * t.weight_strides[2] + 2 * pair * FR_LANES;
      FR_EACH(part, (t.taps[1] + FR_TAPS_AT_ONCE - 1) / FR_TAPS_AT_ONCE) {
        fr_depthwise_taps(t, x, w, (ptrdiff_t)part * FR_TAPS_AT_ONCE, 2 * pair, sums);
      }
    }
  }
  fr_finish_i32(t, sums, output);
}
#define fr_tile_depthwise_i8 fr_depthwise_widened
#endif

#endif
