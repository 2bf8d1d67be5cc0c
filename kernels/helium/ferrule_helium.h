/* Cortex-M with Helium (MVE): vectors of four lanes, and sixteen products summed into a general
 * register in one step. Its vector floats take denormals to be zero. */
#ifndef FERRULE_HELIUM_H
#define FERRULE_HELIUM_H

#if !defined(__ARM_FEATURE_MVE) || (__ARM_FEATURE_MVE & 3) != 3
#error "this model was compiled for a Cortex-M with Helium and its floats, which the project lacks"
#endif

#include "ferrule_lanes.h"

#include <arm_mve.h>

#define FR_KEEP_SUM(sum) __asm__ volatile("" : "+w"(sum))

/* The intrinsics' vectors are the same as ours, under other names. */
typedef int8x16_t fr_bytes;

/* Unlike an intrinsic, an access through this lets a tile's sums stay in registers. */
typedef float fr_stored_f32v __attribute__((vector_size(16), aligned(4), may_alias));

FR_INLINE fr_f32v fr_helium_load_f32(const float *from, ptrdiff_t count) {
  if (count != FR_LANES)
    return fr_pick_f32(from, 1, count);
  return *(const fr_stored_f32v *)from;
}

FR_INLINE void fr_helium_store_f32(float *to, ptrdiff_t count, fr_f32v x) {
  if (count == FR_LANES)
    *(fr_stored_f32v *)to = x;
  else
    fr_store_f32(to, count, x);
}

FR_INLINE fr_i32v fr_helium_load_i8(const int8_t *from, ptrdiff_t count) {
  if (count != FR_LANES)
    return fr_pick_i8(from, 1, count);
  return (fr_i32v)vldrbq_s32(from);
}

FR_INLINE void fr_helium_store_i8(int8_t *to, ptrdiff_t count, fr_i32v x) {
  if (count == FR_LANES)
    vstrbq_s32(to, (int32x4_t)x);
  else
    fr_place_i8(to, 1, count, x);
}

FR_INLINE fr_f32v fr_helium_fma(fr_f32v a, fr_f32v b, fr_f32v c) {
  return (fr_f32v)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

FR_INLINE fr_f32v fr_helium_clamp(fr_f32v x, fr_f32v low, fr_f32v high) {
  return (fr_f32v)vminnmq_f32(vmaxnmq_f32((float32x4_t)x, (float32x4_t)low), (float32x4_t)high);
}

/* GCC 12 miscompiles the masks of plain vector comparisons, once they are constant or combined. So
 * these select straight after one comparison, or do without. */
FR_INLINE fr_f32v fr_helium_if_greater(fr_f32v a, fr_f32v b, fr_f32v yes, fr_f32v no) {
  return (fr_f32v)vpselq_f32((float32x4_t)yes, (float32x4_t)no,
                             vcmpgtq_f32((float32x4_t)a, (float32x4_t)b));
}

FR_INLINE fr_f32v fr_helium_at_least(fr_f32v x, fr_f32v b) {
  return fr_helium_if_greater(b, x, b, x);
}

FR_INLINE fr_f32v fr_helium_at_most(fr_f32v x, fr_f32v b) {
  return fr_helium_if_greater(x, b, b, x);
}

FR_INLINE fr_f32v fr_helium_max(fr_f32v a, fr_f32v b) {
  return (fr_f32v)vpselq_f32((float32x4_t)a, (float32x4_t)fr_helium_if_greater(a, b, a, b),
                             vcmpneq_f32((float32x4_t)a, (float32x4_t)a));
}

FR_INLINE fr_i32v fr_helium_lane_mask(ptrdiff_t count) {
  const fr_i32v numbers = {0, 1, 2, 3};
  return (numbers - (int32_t)count) >> 31;
}

#define fr_at_least fr_helium_at_least
#define fr_at_most fr_helium_at_most
#define fr_max_f32 fr_helium_max
#define fr_lane_mask fr_helium_lane_mask
#undef fr_load_i8
#undef fr_store_i8
#define fr_load_i8 fr_helium_load_i8
#define fr_store_i8 fr_helium_store_i8
#define fr_load_f32 fr_helium_load_f32
#define fr_store_f32 fr_helium_store_f32
#define fr_fma fr_helium_fma
#define fr_clamp fr_helium_clamp
#define fr_to_f32(x) ((fr_f32v)vcvtq_f32_s32((int32x4_t)(x)))
#define fr_round_to_i32(x) ((fr_i32v)vcvtnq_s32_f32((float32x4_t)(x)))

#define FR_BYTES 16
#define fr_splat_bytes vdupq_n_s8

/* Touches only `count` bytes; the other lanes load as zero. */
FR_INLINE fr_bytes fr_load_bytes(const int8_t *from, ptrdiff_t count) {
  return vldrbq_z_s8(from, (mve_pred16_t)((1u << count) - 1));
}

FR_INLINE void fr_store_bytes(int8_t *to, ptrdiff_t count, fr_bytes x) {
  vstrbq_p_s8(to, x, (mve_pred16_t)((1u << count) - 1));
}

FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  if (is_unsigned)
    return (fr_bytes)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
  return vmaxq_s8(a, b);
}

#define fr_rescale_normal fr_helium_rescale
FR_INLINE fr_i32v fr_helium_rescale(fr_i32v x, fr_i32v multiplier, fr_i32v shift,
                                    int32_t zero_point, int32_t min, int32_t max) {
  int32x4_t y = vqrdmulhq_s32((int32x4_t)x, (int32x4_t)multiplier);
  if (min < zero_point)
    y += y >> 31;
  y = vrshlq_s32(y, (int32x4_t)-shift);
  if (zero_point != 0)
    y = vaddq_n_s32(y, zero_point);
  /* This saturates to a byte with no register for either bound. */
  if (min == INT8_MIN && max == INT8_MAX)
    return (fr_i32v)vshrq_n_s32(vqshlq_n_s32(y, 24), 24);
  if (min != INT32_MIN)
    y = vmaxq_s32(y, vdupq_n_s32(min));
  return (fr_i32v)(max == INT32_MAX ? y : vminq_s32(y, vdupq_n_s32(max)));
}

/* Between the stores of some bytes, and loads in assembly that the compiler cannot see. */
#define FR_BARRIER() __asm__ volatile("" : : : "memory")

/* GCC would compute each address apart. The instruction holds an offset of seven bits. */
#if defined(__OPTIMIZE__)
#define fr_load_i8_at fr_load_i8_at
FR_INLINE fr_i32v fr_load_i8_at(const int8_t *from, ptrdiff_t offset, ptrdiff_t count) {
  const ptrdiff_t near = (offset + 127) % 255 - 127;
  fr_i32v x;
  if (count != FR_LANES || !__builtin_constant_p(offset) || offset < 0)
    return fr_load_i8(from + offset, count);
  __asm__ volatile("vldrb.s32 %q0, [%1, %2]" : "=w"(x) : "l"(from + (offset - near)), "i"(near));
  return x;
}
#endif

#include "ferrule_serial_depthwise.h"

typedef int8_t fr_dot_weight;

/* GCC would add to the pointer apart. */
FR_INLINE fr_bytes fr_next_bytes(const int8_t **from) {
  fr_bytes x;
  __asm__ volatile("vldrb.8 %q0, [%1], #16" : "=w"(x), "+r"(*from));
  return x;
}

/* Sixteen inputs against the next sixteen weights of each of four channels. */
FR_INLINE void fr_helium_step(fr_bytes inputs, const int8_t **w, int32_t *sums) {
  FR_EACH(lane, FR_LANES) {
    const fr_bytes weights = fr_next_bytes(w);
    if (__builtin_constant_p(sums[lane]) && sums[lane] == 0)
      __asm__ volatile("vmlav.s8 %0, %q1, %q2" : "=Te"(sums[lane]) : "w"(inputs), "w"(weights));
    else
      __asm__ volatile("vmlava.s8 %0, %q1, %q2" : "+Te"(sums[lane]) : "w"(inputs), "w"(weights));
  }
}

/* The whole depth under one tap. A last, partial group ends where the input does. */
FR_INLINE void fr_helium_tap(fr_tile t, const int8_t *x, const int8_t **w, int32_t *sums) {
  const ptrdiff_t groups = t.depth / FR_DOT_GROUP, looped = fr_looped_steps(groups);
  FR_NO_UNROLL
  for (ptrdiff_t g = 0; g < looped; g += FR_SERIAL_STEPS)
    FR_EACH(step, FR_SERIAL_STEPS) { fr_helium_step(fr_next_bytes(&x), w, sums); }
  FR_EACH(step, (int)(groups - looped)) { fr_helium_step(fr_next_bytes(&x), w, sums); }
  if (groups == 0) {
    fr_helium_step(fr_load_bytes(x, t.depth), w, sums);
  } else if (t.depth % FR_DOT_GROUP != 0) {
    x -= FR_DOT_GROUP - t.depth % FR_DOT_GROUP;
    fr_helium_step(fr_next_bytes(&x), w, sums);
  }
}

/* One pixel and one vector of channels. Its packed weights follow one another. */
FR_INLINE fr_i32v fr_helium_pixel(fr_tile t, const int8_t *x, const int8_t *w) {
  int32_t sums[FR_LANES] = {0};
  fr_i32v result;
  if (t.taps[1] == 1 &&
      t.taps[0] * ((t.depth + FR_DOT_GROUP - 1) / FR_DOT_GROUP) <= 3 * FR_SERIAL_STEPS / 2) {
    FR_EACH(i, (int)t.taps[0]) { fr_helium_tap(t, x + i * t.input_strides[2], &w, sums); }
  } else {
    FR_NO_UNROLL
    for (ptrdiff_t i = 0; i < t.taps[0]; ++i) {
      FR_NO_UNROLL
      for (ptrdiff_t j = 0; j < t.taps[1]; ++j)
        fr_helium_tap(t, x + i * t.input_strides[2] + j * t.input_strides[3], &w, sums);
    }
  }
  __asm__("vmov %q0[2], %q0[0], %1, %3\n\tvmov %q0[3], %q0[1], %2, %4"
          : "=w"(result)
          : "r"(sums[0]), "r"(sums[1]), "r"(sums[2]), "r"(sums[3]));
  return result;
}

FR_INLINE void fr_tile_matmul_i8(fr_tile t, const int8_t *input, const int8_t *weights,
                                 const int32_t *bias, int32_t *output) {
  fr_i32v sums[FR_TILE_VECTORS];
  FR_BARRIER();
  fr_start_i32(t, bias, sums);
  FR_EACH(pixel, t.rows * t.columns) {
    sums[pixel] += fr_helium_pixel(t, input + fr_input_offset(t, pixel), weights);
  }
  FR_BARRIER();
  fr_finish_i32(t, sums, output);
}

#endif
