/* Microkernels that multiply by weights in blocks, which lie as ferrule_block_layout.h says.
 *
 * A tile's columns are rows of the input, taps[1] counts the blocks, and the depth is that of one
 * block. weight_strides are the bytes from panel to panel, and of a record. A tile of one row
 * spends its time fetching weights, and one of many rows unpacks each weight once for all of them.
 *
 * For inputs of bytes, which are never -128, the instruction set supplies:
 *
 *   fr_codes, fr_codes_of(lanes, bits)      four unsigned codes in each 32-bit lane, made ready
 *   FR_CODE_OFFSET(bits)                    what that takes from each code
 *   fr_partial, fr_no_partial()             sums of at most FR_PARTIAL_TERMS products for each lane
 *   fr_add_codes(sums, codes, input, bits)  adds the products with four adjacent inputs
 *   fr_total(sums, bits)                    the sums as 32-bit lanes */
#ifndef FERRULE_BLOCKS_H
#define FERRULE_BLOCKS_H

#include "ferrule_block_layout.h"
#include "ferrule_half.h"
#include "ferrule_matmul.h"

/* Where the part of a record lies that starts after `before` bytes of each column and has `size`
 * bytes of each, for the columns of vector `v`. */
FR_INLINE const void *fr_in_record(fr_tile t, const int8_t *record, int v, ptrdiff_t before,
                                   int size) {
  const ptrdiff_t column = (ptrdiff_t)v * FR_LANES;
  return record + column / FR_PANEL_COLUMNS * t.weight_strides[0] + before * FR_PANEL_COLUMNS +
         column % FR_PANEL_COLUMNS * size;
}

FR_INLINE uintptr_t fr_prefetch_panels(fr_tile t, uintptr_t ahead) {
  const int panels = (t.vectors * FR_LANES + FR_PANEL_COLUMNS - 1) / FR_PANEL_COLUMNS;
  FR_EACH(panel, panels) {
    fr_prefetch_step(ahead + (uintptr_t)(panel * t.weight_strides[0]), t.prefetch[1]);
  }
  return ahead + (uintptr_t)t.prefetch[1];
}

FR_INLINE fr_f32v fr_block_scales(fr_tile t, const int8_t *record, int v) {
  const void *scales = fr_in_record(t, record, v, 0, t.scale_bytes);
  if (t.scale_bytes == 2)
    return fr_load_halves((const int16_t *)scales, FR_LANES, t.is_bfloat);
  return fr_load_f32((const float *)scales, FR_LANES);
}

FR_INLINE fr_f32v fr_block_zeros(fr_tile t, const int8_t *record, int v) {
  const void *zeros = fr_in_record(t, record, v, t.scale_bytes, t.zero_bytes);
  if (t.zero_bytes == 0)
    return fr_splat_f32((float)(1 << (t.code_bits - 1)));
  if (t.zero_bytes == 1)
    return fr_to_f32(fr_load_u8((const int8_t *)zeros, FR_LANES));
  return fr_load_f32((const float *)zeros, FR_LANES);
}

/* Of the eight codes from `k` on, the first or the second `half`: one in the lowest bits of each
 * byte. */
FR_INLINE fr_i32v fr_block_step(fr_tile t, const int8_t *record, int v, ptrdiff_t k, int half) {
  const ptrdiff_t before = t.scale_bytes + t.zero_bytes + k * t.code_bits / 8 +
                           (t.code_bits == 8 ? half * FR_STEP_BYTES : 0);
  const fr_i32v lanes =
      fr_load_i32((const int32_t *)fr_in_record(t, record, v, before, FR_STEP_BYTES), FR_LANES);
  return t.code_bits == 4 && half ? FR_SIGNED(FR_UNSIGNED(lanes) >> 4) : lanes;
}

/* Gives what dequantising the weights first would. */
FR_INLINE void fr_tile_matmul_f32_blocks(fr_tile t, const float *input, const int8_t *weights,
                                         const float *bias, float *output) {
  /* A lone row has registers to spare. It scales a block's sums, and not each weight. */
  const int scales_sums = t.columns == 1;
  fr_f32v sums[FR_TILE_VECTORS];
  uintptr_t ahead = (uintptr_t)weights + (uintptr_t)t.prefetch[0];
  fr_start_f32(t, bias, sums);
  FR_NO_UNROLL
  for (ptrdiff_t block = 0; block < t.taps[1]; ++block) {
    const int8_t *record = weights + block * t.weight_strides[1];
    const float *x = input + block * t.input_strides[3];
    fr_f32v scales[FR_TILE_VECTORS], zeros[FR_TILE_VECTORS], own[2][FR_TILE_VECTORS];
    ahead = fr_prefetch_panels(t, ahead);
    FR_EACH(v, t.vectors) {
      scales[v] = fr_block_scales(t, record, v);
      zeros[v] = fr_block_zeros(t, record, v);
      own[0][v] = own[1][v] = fr_splat_f32(0);
    }
    FR_NO_UNROLL
    for (ptrdiff_t k = 0; k < t.depth; k += FR_BLOCK_MULTIPLE) {
      FR_EACH(j, FR_BLOCK_MULTIPLE) {
        fr_f32v row[FR_TILE_VECTORS];
        FR_EACH(v, t.vectors) {
          const fr_i32v step = fr_block_step(t, record, v, k, j / FR_STEP_BYTES);
          const fr_i32v code = FR_SIGNED(FR_UNSIGNED(step) >> (j % FR_STEP_BYTES * 8));
          row[v] = fr_to_f32(code & ((1 << t.code_bits) - 1)) - zeros[v];
          if (!scales_sums)
            row[v] *= scales[v];
        }
        FR_EACH(pixel, t.columns) {
          const fr_f32v a = fr_splat_f32(x[pixel * t.input_strides[1] + k + j]);
          fr_f32v *sum = scales_sums ? own[j % 2] : sums + pixel * t.vectors;
          FR_EACH(v, t.vectors) { sum[v] = fr_fma(a, row[v], sum[v]); }
        }
      }
    }
    if (scales_sums) {
      FR_EACH(v, t.vectors) { sums[v] = fr_fma(own[0][v] + own[1][v], scales[v], sums[v]); }
    }
  }
  fr_finish_f32(t, sums, output);
}

/* Adds to `dots` the products of the `count` codes from `first` on. */
FR_INLINE void fr_dot_codes(fr_tile t, const int8_t *x, const int8_t *record, ptrdiff_t first,
                            ptrdiff_t count, fr_i32v *dots) {
  const int32_t mask = t.code_bits == 4 ? 0x0f0f0f0f : -1;
  fr_partial partial[FR_TILE_VECTORS];
  FR_EACH(i, t.columns * t.vectors) { partial[i] = fr_no_partial(); }
  FR_EACH(step, (int)(count / FR_STEP_BYTES)) {
    const ptrdiff_t k = first + step / 2 * FR_BLOCK_MULTIPLE;
    fr_codes codes[FR_TILE_VECTORS];
    FR_EACH(v, t.vectors) {
      codes[v] = fr_codes_of(fr_block_step(t, record, v, k, step % 2) & mask, t.code_bits);
    }
    FR_EACH(pixel, t.columns) {
      const int8_t *four = x + pixel * t.input_strides[1] + first + step * FR_STEP_BYTES;
      fr_partial *sum = partial + pixel * t.vectors;
      FR_EACH(v, t.vectors) { sum[v] = fr_add_codes(sum[v], codes[v], four, t.code_bits); }
    }
  }
  FR_EACH(i, t.columns * t.vectors) { dots[i] += fr_total(partial[i], t.code_bits); }
}

/* sum((code - zero) * x) is sum(code * x) - zero * sum(x), and with a whole zero point all of that
 * is exact. `input_scales` has the scale and the sum of the inputs under each block. */
FR_INLINE void fr_tile_matmul_i8_blocks(fr_tile t, const int8_t *input, const float *input_scales,
                                        const int8_t *weights, const float *bias, float *output) {
  const ptrdiff_t whole = t.depth / FR_PARTIAL_TERMS * FR_PARTIAL_TERMS;
  fr_f32v sums[FR_TILE_VECTORS];
  uintptr_t ahead = (uintptr_t)weights + (uintptr_t)t.prefetch[0];
  fr_start_f32(t, bias, sums);
  FR_NO_UNROLL
  for (ptrdiff_t block = 0; block < t.taps[1]; ++block) {
    const int8_t *record = weights + block * t.weight_strides[1];
    const int8_t *x = input + block * t.input_strides[3];
    fr_i32v dots[FR_TILE_VECTORS];
    ahead = fr_prefetch_panels(t, ahead);
    FR_EACH(i, t.columns * t.vectors) { dots[i] = fr_splat_i32(0); }
    FR_NO_UNROLL
    for (ptrdiff_t k = 0; k < whole; k += FR_PARTIAL_TERMS)
      fr_dot_codes(t, x, record, k, FR_PARTIAL_TERMS, dots);
    if (whole < t.depth)
      fr_dot_codes(t, x, record, whole, t.depth - whole, dots);
    FR_EACH(v, t.vectors) {
      const fr_f32v scales = fr_block_scales(t, record, v);
      const fr_f32v less = (float)FR_CODE_OFFSET(t.code_bits) - fr_block_zeros(t, record, v);
      const int is_centred = t.zero_bytes == 0 && FR_CODE_OFFSET(t.code_bits) != 0;
      FR_EACH(pixel, t.columns) {
        const float *run = input_scales + pixel * t.input_scale_stride + 2 * block;
        const int i = pixel * t.vectors + v;
        fr_f32v dot = fr_to_f32(dots[i]);
        if (!is_centred)
          dot = fr_fma(less, fr_splat_f32(run[1]), dot);
        sums[i] = fr_fma(dot, scales * run[0], sums[i]);
      }
    }
  }
  fr_finish_f32(t, sums, output);
}

#endif
