/* The arithmetic that ferrule_vector.h asks of an instruction set, in TI's intrinsics. None of it
 * calls a function, since a call keeps a loop from being pipelined. */
#ifndef FERRULE_C7X_ARITHMETIC_H
#define FERRULE_C7X_ARITHMETIC_H

#include "ferrule_c7x_moves.h"

#define FR_END_KERNELS

#define fr_fma(a, b, c) ((a) * (b) + (c))
#define fr_round_to_i32 __float_to_int
#define fr_to_f32 __int_to_float

/* TI does not say what its float minimum and maximum make of a NaN, so they never see one. */
FR_INLINE fr_f32v fr_at_least(fr_f32v x, fr_f32v b) { return __select(__cmp_gt_pred(b, x), b, x); }
FR_INLINE fr_f32v fr_at_most(fr_f32v x, fr_f32v b) { return __select(__cmp_gt_pred(x, b), b, x); }

FR_INLINE fr_f32v fr_clamp(fr_f32v x, fr_f32v low, fr_f32v high) {
  return __min(__select(__cmp_gt_pred(x, low), x, low), high);
}

#define fr_max_i32 __max
#define fr_min_i32 __min

#define fr_splat_i8(x) fr_i8v((int8_t)(x))
#define fr_splat_i16(x) fr_i16v((int16_t)(x))
#define fr_max_i8 __max
#define fr_min_i8 __min
#define fr_max_i16 __max
#define fr_min_i16 __min
#define fr_max_u8(a, b) __as_char32(__max(__as_uchar32(a), __as_uchar32(b)))
#define fr_min_u8(a, b) __as_char32(__min(__as_uchar32(a), __as_uchar32(b)))
#define fr_max_u16(a, b) __as_short16(__max(__as_ushort16(a), __as_ushort16(b)))
#define fr_min_u16(a, b) __as_short16(__min(__as_ushort16(a), __as_ushort16(b)))
#define fr_xor_i8(a, b) ((a) ^ (b))
#define fr_xor_i16(a, b) ((a) ^ (b))

#define fr_lookup_i8(table, x) __as_char32(fr_lookup_raw(table, __as_uchar32(x)))
#define fr_lookup(table, x) (__as_int8(fr_lookup_raw(table, __as_uchar32(x))) & 0xff)
#define fr_lane_mask(count) __select(fr_first_bytes(4 * (count)), fr_splat_i32(-1), fr_splat_i32(0))
#define fr_swap_lanes(x, distance)                                                                 \
  __as_float8(__permute(fr_byte_numbers() ^ fr_splat_raw(4 * (distance)), __as_uchar32(x)))

/* Division and square roots. The operator `/` would be a library call for each lane. These refine
 * the hardware's 8-bit estimate, and then settle the last bit in integers, so that the result is
 * IEEE 754's whatever that estimate was. */

enum { FR_HIDDEN_BIT = 1 << 23, FR_INFINITY_BITS = 0x7f800000 };

/* A magnitude as `digits * 2^(exponent - 150)`, with 24 bits of digits. */
typedef struct fr_unpacked {
  fr_i32v digits, exponent;
} fr_unpacked;

FR_INLINE fr_i32v fr_one_if_greater(fr_i32v a, fr_i32v b) {
  return __select(__cmp_gt_pred(a, b), fr_splat_i32(1), fr_splat_i32(0));
}

FR_INLINE fr_unpacked fr_unpack(fr_i32v magnitude) {
  /* Converting the bits of a subnormal, as an integer, normalises them. */
  const __vpred is_subnormal = __cmp_gt_pred(fr_splat_i32(FR_HIDDEN_BIT), magnitude);
  const fr_i32v bits =
      __select(is_subnormal, __as_int8(__int_to_float(magnitude)) - (149 << 23), magnitude);
  const fr_unpacked parts = {(bits & (FR_HIDDEN_BIT - 1)) | (int32_t)FR_HIDDEN_BIT, bits >> 23};
  return parts;
}

/* `(a << shift) - b * c`, where the terms overflow and their difference does not. */
FR_INLINE fr_i32v fr_residue(fr_i32v a, uint32_t shift, fr_i32v b, fr_i32v c) {
  return __as_int8((__as_uint8(a) << shift) - __as_uint8(b) * __as_uint8(c));
}

/* Whether a magnitude is zero, infinite or NaN. */
FR_INLINE __vpred fr_is_special(fr_i32v magnitude) {
  return __cmp_ge_pred(__as_uint8(magnitude - 1), fr_u32v((uint32_t)FR_INFINITY_BITS - 1));
}

#define fr_div fr_exact_quotient
FR_INLINE fr_f32v fr_exact_quotient(fr_f32v x, fr_f32v y) {
  const fr_i32v top = __as_int8(x) & INT32_MAX, bottom = __as_int8(y) & INT32_MAX;
  const fr_unpacked a = fr_unpack(top), b = fr_unpack(bottom);
  const fr_f32v divisor = __int_to_float(b.digits);
  fr_f32v inverse = __recip(divisor);
  inverse = inverse * (2.0f - divisor * inverse);
  inverse = inverse * (2.0f - divisor * inverse);

  /* The quotient of the digits, rounded down, with one bit more than a float has. */
  const fr_i32v is_less = fr_one_if_greater(b.digits, a.digits), dividend = a.digits << is_less;
  fr_i32v q = __float_to_int(__int_to_float(dividend) * inverse * 16777216.0f);
  q = q + __float_to_int(__int_to_float(fr_residue(dividend, 24, q, b.digits)) * inverse);
  const fr_i32v rest = fr_residue(dividend, 24, q, b.digits);
  q = q + (rest >> 31);

  /* One more bit says whether anything was left, and a subnormal drops more than these two. */
  const fr_i32v exact = (q << 1) | fr_one_if_greater(__max(rest, -rest), fr_splat_i32(0));
  const fr_i32v exponent = __min(a.exponent - b.exponent - is_less + 126, fr_splat_i32(254));
  const fr_i32v dropped = __min(__max(-exponent, fr_splat_i32(0)), fr_splat_i32(25)) + 2;
  const fr_i32v half = (fr_splat_i32(1) << (dropped - 1)) - 1 + ((exact >> dropped) & 1);
  const fr_u32v bits =
      __as_uint8(__max(exponent, fr_splat_i32(0)) << 23) + __as_uint8((exact + half) >> dropped);
  const fr_i32v usual = __as_int8(__min(bits, fr_u32v((uint32_t)FR_INFINITY_BITS)));

  /* Subtracting from infinity's bits turns zero and infinity into each other, and keeps a NaN. */
  const fr_i32v one = __as_int8(fr_splat_f32(1.0f));
  const fr_i32v flipped = ((int32_t)FR_INFINITY_BITS - bottom) & INT32_MAX;
  const fr_f32v special = __as_float8(__select(fr_is_special(top), top, one)) *
                          __as_float8(__select(fr_is_special(bottom), flipped, one));
  const fr_i32v magnitude = __as_int8(special);
  const fr_i32v sign = (__as_int8(x) ^ __as_int8(y)) & INT32_MIN;
  return __as_float8(__select(__cmp_eq_pred(magnitude, one), usual, magnitude) | sign);
}

FR_INLINE fr_f32v fr_sqrt(fr_f32v x) {
  const fr_i32v magnitude = __as_int8(x) & INT32_MAX;
  const fr_unpacked a = fr_unpack(magnitude);
  /* The root of `digits * 2^23` has 24 bits. An odd power of two moves into the digits. */
  const fr_i32v digits = a.digits << ((a.exponent + 1) & 1);
  const fr_f32v square = __int_to_float(digits) * 8388608.0f;
  fr_f32v inverse = __recip_sqrt(square);
  inverse = inverse * (1.5f - 0.5f * square * inverse * inverse);
  inverse = inverse * (1.5f - 0.5f * square * inverse * inverse);

  fr_i32v root = __float_to_int(square * inverse);
  root = root + __float_to_int(__int_to_float(fr_residue(digits, 23, root, root)) * inverse * 0.5f);
  const fr_i32v rest = fr_residue(digits, 23, root, root);
  root = root + fr_one_if_greater(rest, root) - fr_one_if_greater(1 - root, rest);

  const fr_f32v usual = __as_float8((((a.exponent + 125) >> 1) << 23) + root);
  return __select(__cmp_gt_pred(fr_splat_f32(0.0f), x), fr_splat_f32(NAN),
                  __select(fr_is_special(magnitude), x, usual));
}

#endif
