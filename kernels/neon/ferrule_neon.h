/* AArch64 NEON, on signed activations. With FR_DOT_GROUP 4 a step is one SDOT. With 2 it is a
 * widening multiply and a pairwise add, for cores that have no dot product. */
#ifndef FERRULE_NEON_H
#define FERRULE_NEON_H

#include "ferrule_types.h"

#if FR_DOT_GROUP == 4 && !defined(__ARM_FEATURE_DOTPROD)
#error "this model uses the dot-product instructions: build it with -mcpu=cortex-a76 or later"
#endif

#include <arm_neon.h>

#define FR_END_KERNELS

#define FR_BYTES 16
typedef int8x16_t fr_bytes;

FR_INLINE fr_bytes fr_load_bytes(const void *from, ptrdiff_t count) {
  uint64_t halves[2] = {0, 0};
  if (count == FR_BYTES)
    return vld1q_s8((const int8_t *)from);
  if (count == 8)
    return vcombine_s8(vld1_s8((const int8_t *)from), vdup_n_s8(0));
  memcpy(halves, from, (size_t)count);
  return vcombine_s8(vcreate_s8(halves[0]), vcreate_s8(halves[1]));
}

FR_INLINE void fr_store_bytes(void *to, ptrdiff_t count, fr_bytes x) {
  memcpy(to, &x, (size_t)count);
}

#define fr_splat_bytes vdupq_n_s8

FR_INLINE fr_bytes fr_max_bytes(fr_bytes a, fr_bytes b, int is_unsigned) {
  return is_unsigned ? (fr_bytes)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b) : vmaxq_s8(a, b);
}

FR_INLINE fr_f32v fr_load_f32(const float *from, ptrdiff_t count) {
  return (fr_f32v)fr_load_bytes(from, count * 4);
}

FR_INLINE fr_i32v fr_load_i16(const int16_t *from, ptrdiff_t count) {
  return vmovl_s16((int16x4_t)vget_low_s8(fr_load_bytes(from, count * 2)));
}

FR_INLINE fr_i32v fr_load_u16(const int16_t *from, ptrdiff_t count) {
  return (fr_i32v)vmovl_u16((uint16x4_t)vget_low_s8(fr_load_bytes(from, count * 2)));
}

FR_INLINE fr_i32v fr_load_i8(const int8_t *from, ptrdiff_t count) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8(fr_load_bytes(from, count)))));
}

FR_INLINE fr_i32v fr_load_u8(const int8_t *from, ptrdiff_t count) {
  const uint8x8_t bytes = (uint8x8_t)vget_low_s8(fr_load_bytes(from, count));
  return (fr_i32v)vmovl_u16(vget_low_u16(vmovl_u8(bytes)));
}

FR_INLINE void fr_store_f32(float *to, ptrdiff_t count, fr_f32v x) {
  fr_store_bytes(to, count * 4, (fr_bytes)x);
}

FR_INLINE void fr_store_i16(int16_t *to, ptrdiff_t count, fr_i32v x) {
  fr_store_bytes(to, count * 2, (fr_bytes)vuzp1q_s16((int16x8_t)x, (int16x8_t)x));
}

FR_INLINE void fr_store_i8(int8_t *to, ptrdiff_t count, fr_i32v x) {
  const fr_bytes halves = (fr_bytes)vuzp1q_s16((int16x8_t)x, (int16x8_t)x);
  fr_store_bytes(to, count, vuzp1q_s8(halves, halves));
}

FR_INLINE fr_f32v fr_fma(fr_f32v a, fr_f32v b, fr_f32v c) { return vfmaq_f32(c, b, a); }

#define fr_at_least vmaxq_f32
#define fr_at_most vminq_f32
#define fr_max_f32 vmaxq_f32
#define fr_round_to_i32 vcvtnq_s32_f32
#define fr_to_f32 vcvtq_f32_s32
#define fr_sqrt vsqrtq_f32
#define fr_min_f32 vminq_f32
#define fr_max_i32 vmaxq_s32
#define fr_min_i32 vminq_s32
#define fr_roundeven vrndnq_f32
#define fr_floor vrndmq_f32
#define fr_truncate_in_range vcvtq_s32_f32
#define fr_any_lane(mask) (vmaxvq_u32((uint32x4_t)(mask)) != 0)
#define fr_f16_to_f32(code) ((fr_f32v)vcvt_f32_f16((float16x4_t)vmovn_s32(code)))
#define fr_f32_to_f16(x) ((fr_i32v)vmovl_u16((uint16x4_t)vcvt_f16_f32(x)))

typedef int8x16_t fr_row;

#define fr_load_row(from) vld1q_s8((const int8_t *)(from))
#define fr_store_row(to, x) vst1q_s8((int8_t *)(to), x)

FR_INLINE fr_row fr_zip_low(fr_row a, fr_row b, int size) {
  if (size == 4)
    return (fr_row)vzip1q_s32((int32x4_t)a, (int32x4_t)b);
  return size == 2 ? (fr_row)vzip1q_s16((int16x8_t)a, (int16x8_t)b) : vzip1q_s8(a, b);
}

FR_INLINE fr_row fr_zip_high(fr_row a, fr_row b, int size) {
  if (size == 4)
    return (fr_row)vzip2q_s32((int32x4_t)a, (int32x4_t)b);
  return size == 2 ? (fr_row)vzip2q_s16((int16x8_t)a, (int16x8_t)b) : vzip2q_s8(a, b);
}

FR_INLINE fr_f32v fr_clamp(fr_f32v x, fr_f32v low, fr_f32v high) {
  return vminq_f32(vmaxnmq_f32(x, low), high);
}

/* A table instruction reaches 64 bytes, and leaves alone the lanes that index past them. */
FR_INLINE fr_i32v fr_lookup_neon(const uint8_t *table, fr_i32v x) {
  uint8x16_t found = vdupq_n_u8(0);
  FR_UNROLL
  for (int start = 0; start < 256; start += 64)
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + start), (uint8x16_t)x - (uint8_t)start);
  return (fr_i32v)found & 0xff;
}
#define fr_lookup fr_lookup_neon

FR_INLINE fr_i32v fr_dot_i16_neon(fr_i32v pairs, fr_i32v weights) {
  const int16x8_t x = (int16x8_t)pairs, w = (int16x8_t)weights;
  return vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(w)), vmull_high_s16(x, w));
}
#define fr_dot_i16 fr_dot_i16_neon

typedef int8_t fr_dot_weight;

#if FR_DOT_GROUP == 4
typedef int8x16_t fr_dot_inputs;
typedef int8x16_t fr_dot_weights;

#define fr_dot_load vld1q_s8
#define fr_dot vdotq_s32

FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) {
  int32_t group;
  memcpy(&group, input, sizeof group);
  return (fr_dot_inputs)vdupq_n_s32(group);
}

FR_INLINE fr_dot_inputs fr_dot_lanes(const int8_t *input, ptrdiff_t stride, int n,
                                     ptrdiff_t count) {
  fr_bytes rows[4];
  FR_UNROLL
  for (int row = 0; row < 4; ++row)
    rows[row] = row < n ? fr_load_bytes(input + row * stride, count) : vdupq_n_s8(0);
  return vzip1q_s8(vzip1q_s8(rows[0], rows[2]), vzip1q_s8(rows[1], rows[3]));
}
#else
typedef int8x8_t fr_dot_inputs;
typedef int8x8_t fr_dot_weights;

#define fr_dot_load vld1_s8

FR_INLINE fr_dot_inputs fr_dot_splat(const int8_t *input) {
  int16_t group;
  memcpy(&group, input, sizeof group);
  return (fr_dot_inputs)vdup_n_s16(group);
}

FR_INLINE fr_i32v fr_dot(fr_i32v sums, fr_dot_inputs x, fr_dot_weights w) {
  return vpadalq_s16(sums, vmull_s8(x, w));
}
#endif

#include "ferrule_neon_runs.h"

#endif
