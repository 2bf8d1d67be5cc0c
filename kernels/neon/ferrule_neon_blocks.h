/* The steps that ferrule_blocks.h asks for. Both factors are signed, so 8-bit codes are centred.
 * A core with no SDOT multiplies half a register at a time, and keeps the products of 4-bit codes
 * in 16 bits until their block ends. */
#ifndef FERRULE_NEON_BLOCKS_H
#define FERRULE_NEON_BLOCKS_H

#include "ferrule_vector.h"

typedef int8x16_t fr_codes;

#define FR_PARTIAL_TERMS 32
#define FR_CODE_OFFSET(bits) ((bits) == 8 ? 128 : 0)

FR_INLINE fr_codes fr_codes_of(fr_i32v lanes, int bits) {
  return (fr_codes)lanes ^ (fr_codes)vdupq_n_u8(FR_CODE_OFFSET(bits));
}

FR_INLINE int8x16_t fr_four_inputs(const int8_t *input) {
  int32_t four;
  memcpy(&four, input, sizeof four);
  return (int8x16_t)vdupq_n_s32(four);
}

#ifdef __ARM_FEATURE_DOTPROD
typedef int32x4_t fr_partial;

#define fr_no_partial() vdupq_n_s32(0)
#define fr_add_codes(sums, codes, input, bits) vdotq_s32(sums, codes, fr_four_inputs(input))
#define fr_total(sums, bits) (sums)
#else
/* The sums of the first two columns, and of the last two. */
typedef struct fr_partial {
  int32x4_t low, high;
} fr_partial;

FR_INLINE fr_partial fr_no_partial(void) {
  const fr_partial zeros = {vdupq_n_s32(0), vdupq_n_s32(0)};
  return zeros;
}

FR_INLINE fr_partial fr_add_codes(fr_partial sums, fr_codes codes, const int8_t *input, int bits) {
  const int8x16_t x = fr_four_inputs(input);
  if (bits == 4) {
    sums.low = (int32x4_t)vmlal_s8((int16x8_t)sums.low, vget_low_s8(codes), vget_low_s8(x));
    sums.high = (int32x4_t)vmlal_high_s8((int16x8_t)sums.high, codes, x);
  } else {
    sums.low = vpadalq_s16(sums.low, vmull_s8(vget_low_s8(codes), vget_low_s8(x)));
    sums.high = vpadalq_s16(sums.high, vmull_high_s8(codes, x));
  }
  return sums;
}

FR_INLINE fr_i32v fr_total(fr_partial sums, int bits) {
  if (bits == 4)
    return vpaddlq_s16(vpaddq_s16((int16x8_t)sums.low, (int16x8_t)sums.high));
  return vpaddq_s32(sums.low, sums.high);
}
#endif

#endif
