/* The steps that ferrule_blocks.h asks for, on any vector of 32-bit lanes. */
#ifndef FERRULE_PORTABLE_BLOCKS_H
#define FERRULE_PORTABLE_BLOCKS_H

#include "ferrule_vector.h"

typedef fr_i32v fr_codes;
typedef fr_i32v fr_partial;

/* Any number would fit. So few keep the unrolled code short. */
#define FR_PARTIAL_TERMS 8
#define FR_CODE_OFFSET(bits) 0
#define fr_codes_of(lanes, bits) (lanes)
#define fr_no_partial() fr_splat_i32(0)
#define fr_total(sums, bits) (sums)

FR_INLINE fr_partial fr_add_codes(fr_partial sums, fr_codes codes, const int8_t *input, int bits) {
  (void)bits;
  FR_UNROLL
  for (int j = 0; j < 4; ++j)
    sums += (FR_SIGNED(FR_UNSIGNED(codes) >> (8 * j)) & 0xff) * (int32_t)input[j];
  return sums;
}

#endif
