/* What generated code needs on every target: attributes, index arithmetic and scalar operations. */
#ifndef FERRULE_SCALAR_H
#define FERRULE_SCALAR_H

/* Quantised layers give the same bits everywhere only if a * b + c rounds twice, and the arena
 * holds one type after another in the same bytes. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__) && !defined(__TINYC__)
#pragma GCC optimize("fp-contract=off", "no-strict-aliasing")
#endif

#if defined(__TINYC__) && defined(FR_LANES) && FR_LANES > 1
#error "TinyCC has no vectors: compile the model with -mcpu=generic, or build it with GCC or Clang"
#endif

#include "ferrule_abi.h"

#include <math.h>
#include <string.h>

#if defined(__TI_COMPILER_VERSION__)
#define FR_INLINE static inline __attribute__((always_inline))
#define FR_NOINLINE __attribute__((noinline))
#define FR_ALIGNED __attribute__((aligned(64)))
#define FR_RESTRICT __restrict
#define FR_PREFETCH(address) ((void)(address))
#define FR_LIKELY(condition) (condition)
#elif defined(__GNUC__) && !defined(__TINYC__)
#define FR_INLINE static inline __attribute__((always_inline, unused))
#define FR_NOINLINE __attribute__((noinline))
#define FR_ALIGNED __attribute__((aligned(64)))
#define FR_RESTRICT __restrict
#define FR_PREFETCH(address) __builtin_prefetch((const void *)(address), 0, 2)
#define FR_LIKELY(condition) __builtin_expect(condition, 1)
#else
#define FR_INLINE static inline
#define FR_NOINLINE
#define FR_ALIGNED
#define FR_RESTRICT restrict
#define FR_PREFETCH(address) ((void)(address))
#define FR_LIKELY(condition) (condition)
#endif

#if defined(__TI_COMPILER_VERSION__)
#define FR_UNROLL _Pragma("UNROLL(8)")
#define FR_NO_UNROLL _Pragma("UNROLL(1)")
#define FR_INDEPENDENT
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#define FR_UNROLL _Pragma("clang loop unroll(full)")
#define FR_NO_UNROLL _Pragma("clang loop unroll(disable)")
#define FR_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#elif defined(__GNUC__) && !defined(__TINYC__) && defined(__OPTIMIZE__)
#define FR_UNROLL _Pragma("GCC unroll 32")
#define FR_NO_UNROLL _Pragma("GCC unroll 1")
#define FR_INDEPENDENT _Pragma("GCC ivdep")
#else
#define FR_UNROLL
#define FR_NO_UNROLL
#define FR_INDEPENDENT
#endif

#define FR_WEIGHTS(type, offset)                                                                   \
  ((const type *)(const void *)((const char *)context->weights + (offset)))
#define FR_BUFFER(type, address) ((type *)(void *)(address))

FR_INLINE void fr_parallel(const ferrule_context *context, ferrule_task task, const void *arguments,
                           ptrdiff_t count) {
  if (context->parallel_for && count > 1)
    context->parallel_for(context->pool, task, arguments, count);
  else
    task(arguments, 0, count);
}

/* Index arithmetic; divisors are positive. */

FR_INLINE ptrdiff_t fr_min_index(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
FR_INLINE ptrdiff_t fr_max_index(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
FR_INLINE ptrdiff_t fr_floor_index(ptrdiff_t a, ptrdiff_t b) { return a / b - (a % b < 0); }
FR_INLINE ptrdiff_t fr_ceil_index(ptrdiff_t a, ptrdiff_t b) { return a / b + (a % b > 0); }
FR_INLINE ptrdiff_t fr_mod_index(ptrdiff_t a, ptrdiff_t b) { return a % b + (a % b < 0 ? b : 0); }

/* Arithmetic on a model's data never traps: dividing by zero gives zero, overflow wraps, and a
 * float that no integer can hold converts to zero. */

FR_INLINE int64_t fr_divide(int64_t a, int64_t b) {
  if (b == -1)
    return (int64_t)(0 - (uint64_t)a);
  return b == 0 ? 0 : a / b;
}

FR_INLINE int64_t fr_remainder(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }
FR_INLINE uint64_t fr_divide_unsigned(uint64_t a, uint64_t b) { return b == 0 ? 0 : a / b; }
FR_INLINE uint64_t fr_remainder_unsigned(uint64_t a, uint64_t b) { return b == 0 ? 0 : a % b; }

FR_INLINE int64_t fr_floor_divide(int64_t a, int64_t b) {
  return fr_divide(a, b) - (fr_remainder(a, b) != 0 && (a < 0) != (b < 0));
}

FR_INLINE int64_t fr_ceil_divide(int64_t a, int64_t b) {
  return fr_divide(a, b) + (fr_remainder(a, b) != 0 && (a < 0) == (b < 0));
}

FR_INLINE int64_t fr_power(int64_t base, int64_t exponent) {
  uint64_t result = 1, square = (uint64_t)base;
  if (exponent < 0 && base != 1 && base != -1)
    return 0;
  for (uint64_t rest = (uint64_t)exponent; rest != 0; rest >>= 1, square *= square)
    result *= rest & 1 ? square : 1;
  return (int64_t)result;
}

#define FR_TWO_TO_63 9223372036854775808.0

FR_INLINE int64_t fr_to_integer(double x) {
  if (FR_LIKELY(fabs(x) < FR_TWO_TO_63))
    return (int64_t)x;
  return x == -FR_TWO_TO_63 ? INT64_MIN : 0;
}

FR_INLINE uint64_t fr_to_unsigned(double x) {
  return x >= FR_TWO_TO_63 && x < 2 * FR_TWO_TO_63 ? (uint64_t)x : (uint64_t)fr_to_integer(x);
}

#define FR_DEFINE_BIT_CAST(name, from, to)                                                         \
  FR_INLINE to name(from value) {                                                                  \
    to result;                                                                                     \
    memcpy(&result, &value, sizeof result);                                                        \
    return result;                                                                                 \
  }
FR_DEFINE_BIT_CAST(fr_bits_of_f32, float, int32_t)
FR_DEFINE_BIT_CAST(fr_from_bits_f32, int32_t, float)
FR_DEFINE_BIT_CAST(fr_bits_of_f64, double, int64_t)
FR_DEFINE_BIT_CAST(fr_from_bits_f64, int64_t, double)

/* fr_to_integer of a float, in steps that a C compiler can make vectors of. */
FR_INLINE int64_t fr_shift_to_integer(float x) {
  const uint64_t bits = (uint32_t)fr_bits_of_f32(x), sign = 0 - (bits >> 31);
  const uint64_t least = (uint32_t)fr_bits_of_f32((float)-FR_TWO_TO_63);
  const int64_t shift = 127 + 63 - (int64_t)(bits >> 23 & 0xff);
  const uint64_t whole = (bits << 40 | UINT64_C(1) << 63) >> (shift & 63);
  const uint64_t magnitude = (((shift > 0) & (shift < 64)) | (bits == least)) ? whole : 0;
  return (int64_t)((magnitude ^ sign) - sign);
}

/* Adding this to a float within 2^22 of zero rounds it to the nearest integer, ties to even, and
 * leaves that integer in the low bits. */
#define FR_ROUNDING_BIAS 12582912.0f
#define FR_ROUNDING_BIAS_BITS 0x4b400000

/* clamp(roundeven(x) + zero_point, min, max). NaN gives min. */
FR_INLINE int32_t fr_round_saturate_scalar(float x, int32_t zero_point, int32_t min, int32_t max) {
  const float low = (float)(min - zero_point), high = (float)(max - zero_point);
  x = x > low ? x : low;
  x = x < high ? x : high;
  return fr_bits_of_f32(x + FR_ROUNDING_BIAS) - (FR_ROUNDING_BIAS_BITS - zero_point);
}

#endif
