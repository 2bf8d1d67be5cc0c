/* The geometry of one register tile. Generated code passes it as constants to a microkernel that is
 * always inlined, so the loops over it unroll and the accumulators live in registers.
 *
 * A microkernel is named fr_tile_OPERATION_TYPE. It reads
 * input[rows][columns][taps[0]][taps[1]][last], where `last` is the depth of a matmul and the
 * channels otherwise, and writes output[rows][columns][channels]. Strides count elements. */
#ifndef FERRULE_TILE_H
#define FERRULE_TILE_H

#include "ferrule_tile_limits.h"
#include "ferrule_vector.h"

typedef struct fr_tile {
  int rows, columns;
  ptrdiff_t channels;
  int vectors; /* that hold the channels */
  ptrdiff_t taps[2], depth;
  ptrdiff_t input_strides[5];
  ptrdiff_t weight_strides[3]; /* along the two taps and the steps of the reduction */
  ptrdiff_t output_strides[2];
  int padded_weights, padded_output; /* whole vectors may be read or written */
  int has_bias, is_unsigned;
  int32_t zero_point;
  /* Where in the weights to fetch ahead, and how far to advance with each step; 0 for nowhere.
   * An offset with no advance counts from the weights of each step. */
  ptrdiff_t prefetch[2];
  int weight_bound; /* no weight has a greater magnitude; 0 if that is not known */
  int short_sum;    /* how many products of bytes can be added in 16 bits */
  int is_bfloat;    /* two-byte floats among the weights are bf16, and not f16 */
  /* For weights in blocks; see ferrule_blocks.h. */
  int code_bits, scale_bytes, zero_bytes;
  ptrdiff_t input_scale_stride;
} fr_tile;

#define FR_EACH(index, count)                                                                      \
  FR_UNROLL                                                                                        \
  for (int index = 0; index < (count); ++index)

/* Over a matmul's taps, which stay loops. */
#define FR_EACH_TAP(t, i, j)                                                                       \
  FR_NO_UNROLL                                                                                     \
  for (ptrdiff_t i = 0; i < (t).taps[0]; ++i)                                                      \
    FR_NO_UNROLL                                                                                   \
  for (ptrdiff_t j = 0; j < (t).taps[1]; ++j)

/* The channels in vector `v`, or all its lanes if there is padding to use. */
FR_INLINE ptrdiff_t fr_lanes_in(fr_tile t, int v, int padded) {
  return padded || v + 1 < t.vectors ? FR_LANES : t.channels - (ptrdiff_t)v * FR_LANES;
}

/* Pixels are numbered row by row. */
FR_INLINE ptrdiff_t fr_input_offset(fr_tile t, int pixel) {
  return pixel / t.columns * t.input_strides[0] + pixel % t.columns * t.input_strides[1];
}

FR_INLINE ptrdiff_t fr_output_offset(fr_tile t, int pixel) {
  return pixel / t.columns * t.output_strides[0] + pixel % t.columns * t.output_strides[1];
}

#define FR_CACHE_LINE 64

/* The address is an integer, since it may run past the end of the weights. */
FR_INLINE uintptr_t fr_prefetch_step(uintptr_t ahead, ptrdiff_t bytes) {
  FR_EACH(line, (int)((bytes + FR_CACHE_LINE - 1) / FR_CACHE_LINE)) {
    FR_PREFETCH(ahead + (uintptr_t)line * FR_CACHE_LINE); /* NOLINT(performance-no-int-to-ptr) */
  }
  return ahead + (uintptr_t)bytes;
}

/* An epilogue needs registers of its own. Where too few are left, GCC keeps an accumulator on the
 * stack all through the reduction, which halves its speed. So an instruction set may say how many
 * sums stay in registers afterwards, and the rest wait in memory. */
#ifdef FR_KEPT_SUMS
#define FR_PARK(t, number, scalar, at)                                                             \
  if ((t).padded_output && (number) >= FR_KEPT_SUMS)                                               \
  __asm__("" : "+m"(*(scalar(*)[FR_LANES])(at)))
#else
#define FR_PARK(t, number, scalar, at) (void)0
#endif

/* Defines how the accumulators `sums[pixel * vectors + v]` of a type start and are stored. */
#define FR_DEFINE_ACCUMULATORS(suffix, scalar)                                                     \
  FR_INLINE void fr_start_##suffix(fr_tile t, const scalar *bias, fr_##suffix##v *sums) {          \
    FR_EACH(v, t.vectors) {                                                                        \
      const fr_##suffix##v start =                                                                 \
          t.has_bias ? fr_load_##suffix(bias + v * FR_LANES, fr_lanes_in(t, v, 0))                 \
                     : fr_splat_##suffix(0);                                                       \
      FR_EACH(pixel, t.rows * t.columns) { sums[pixel * t.vectors + v] = start; }                  \
    }                                                                                              \
  }                                                                                                \
  FR_INLINE void fr_finish_##suffix(fr_tile t, const fr_##suffix##v *sums, scalar *output) {       \
    FR_EACH(pixel, t.rows * t.columns) {                                                           \
      FR_EACH(v, t.vectors) {                                                                      \
        const int number = pixel * t.vectors + v;                                                  \
        const ptrdiff_t at = fr_output_offset(t, pixel) + v * FR_LANES;                            \
        fr_store_##suffix(output + at, fr_lanes_in(t, v, t.padded_output), sums[number]);          \
        FR_PARK(t, number, scalar, output + at);                                                   \
      }                                                                                            \
    }                                                                                              \
  }
FR_DEFINE_ACCUMULATORS(f32, float)
FR_DEFINE_ACCUMULATORS(i32, int32_t)

#endif
