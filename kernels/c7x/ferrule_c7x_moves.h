/* Loads, stores and shuffles on the C7x, in TI's intrinsics.
 *
 * A whole vector is one instruction. A tail, or a short stride, is made of predicated moves of
 * plain bytes and of permutations, so it touches nothing outside the span of its elements. Strides
 * and most counts are constants once these are inlined, and what depends only on them leaves the
 * loop. */
#ifndef FERRULE_C7X_MOVES_H
#define FERRULE_C7X_MOVES_H

#include "ferrule_tile_limits.h"
#include "ferrule_types.h"

enum { FR_VECTOR_BYTES = 32 };
typedef __uchar32 fr_raw;
typedef __char32 fr_i8v;
typedef __short16 fr_i16v;

FR_INLINE fr_raw fr_splat_raw(ptrdiff_t x) { return fr_raw((uint8_t)x); }

FR_INLINE __vpred fr_first_bytes(ptrdiff_t count) {
  return __mask_char((uint32_t)fr_min_index(count, FR_VECTOR_BYTES));
}

FR_INLINE fr_raw fr_load_raw(const void *from, ptrdiff_t bytes) {
  if (bytes >= FR_VECTOR_BYTES)
    return *(const fr_raw *)from;
  return __vload_pred(fr_first_bytes(bytes), (const fr_raw *)from);
}

FR_INLINE void fr_store_raw(void *to, ptrdiff_t bytes, fr_raw x) {
  if (bytes >= FR_VECTOR_BYTES)
    *(fr_raw *)to = x;
  else
    __vstore_pred(fr_first_bytes(bytes), (fr_raw *)to, x);
}

FR_INLINE fr_raw fr_byte_numbers(void) {
  FR_ALIGNED static const uint8_t numbers[FR_VECTOR_BYTES] = {
      0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
      16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
  return fr_load_raw(numbers, FR_VECTOR_BYTES);
}

/* Replaces each byte of `sofar` whose index is `first` or more, from the 32 bytes of `part`. */
FR_INLINE fr_raw fr_take_from(fr_raw part, ptrdiff_t first, fr_raw indices, fr_raw sofar) {
  const fr_raw taken = __permute(indices & fr_splat_raw(FR_VECTOR_BYTES - 1), part);
  return first == 0 ? taken : __select(__cmp_ge_pred(indices, fr_splat_raw(first)), taken, sofar);
}

FR_INLINE fr_raw fr_lookup_raw(const uint8_t *table, fr_raw indices) {
  fr_raw entries = indices;
  FR_UNROLL
  for (int first = 0; first < 256; first += FR_VECTOR_BYTES)
    entries = fr_take_from(fr_load_raw(table + first, FR_VECTOR_BYTES), first, indices, entries);
  return entries;
}

/* For 1, 2, 4, 8 or 16. */
FR_INLINE fr_raw fr_splat_log2(ptrdiff_t n) {
  return fr_splat_raw((n > 1) + (n > 2) + (n > 4) + (n > 8));
}

/* Elements of `size` bytes, `stride` of them apart, into the low bytes of lanes that are `width`
 * bytes wide. The other bytes of a lane repeat the element. */
FR_INLINE fr_raw fr_gather_raw(const void *from, ptrdiff_t size, ptrdiff_t width, ptrdiff_t stride,
                               ptrdiff_t count) {
  const ptrdiff_t span = ((count - 1) * stride + 1) * size;
  const fr_raw numbers = fr_byte_numbers(), zero = fr_splat_raw(0);
  const fr_raw indices = (numbers >> fr_splat_log2(width)) * fr_splat_raw(stride * size) +
                         (numbers & fr_splat_raw(size - 1));
  fr_raw x = zero;
  FR_UNROLL
  for (int first = 0; first < FR_MOST_SHUFFLED_STRIDE * FR_VECTOR_BYTES; first += FR_VECTOR_BYTES)
    if (first < span)
      x = fr_take_from(fr_load_raw((const char *)from + first, span - first), first, indices, x);
  return __select(fr_first_bytes(count * width), x, zero);
}

/* The reverse, for a stride that is a power of two. */
FR_INLINE void fr_scatter_raw(void *to, ptrdiff_t size, ptrdiff_t width, ptrdiff_t stride,
                              ptrdiff_t count, fr_raw x) {
  const ptrdiff_t step = stride * size, span = (count - 1) * step + size;
  FR_UNROLL
  for (int first = 0; first < FR_MOST_SHUFFLED_STRIDE * FR_VECTOR_BYTES; first += FR_VECTOR_BYTES) {
    if (first < span) {
      const fr_raw places = fr_byte_numbers() + fr_splat_raw(first);
      const fr_raw within = places & fr_splat_raw(step - 1);
      const fr_raw indices = ((places >> fr_splat_log2(step)) << fr_splat_log2(width)) + within;
      const fr_raw outside = fr_splat_raw(size);
      const __vpred is_element =
          __cmp_gt_pred(outside, __select(fr_first_bytes(span - first), within, outside));
      __vstore_pred(is_element, (fr_raw *)((char *)to + first), fr_take_from(x, 0, indices, x));
    }
  }
}

FR_INLINE int fr_is_shuffled(ptrdiff_t stride) {
  return stride > 0 && stride <= FR_MOST_SHUFFLED_STRIDE;
}

/* Lanes as wide as their elements. */
#define FR_DEFINE_WHOLE_MOVES(suffix, vector, stored, from_raw)                                    \
  FR_INLINE vector fr_load_##suffix(const stored *from, ptrdiff_t count) {                         \
    return from_raw(fr_load_raw(from, count * (ptrdiff_t)sizeof *from));                           \
  }                                                                                                \
  FR_INLINE void fr_store_##suffix(stored *to, ptrdiff_t count, vector x) {                        \
    fr_store_raw(to, count * (ptrdiff_t)sizeof *to, __as_uchar32(x));                              \
  }
FR_DEFINE_WHOLE_MOVES(f32, fr_f32v, float, __as_float8)
FR_DEFINE_WHOLE_MOVES(i8v, fr_i8v, int8_t, __as_char32)
FR_DEFINE_WHOLE_MOVES(i16v, fr_i16v, int16_t, __as_short16)

/* The compiler gives narrow lanes only the strides that a shuffle takes. */
#define fr_gather_i8v(from, stride, count) __as_char32(fr_gather_raw(from, 1, 1, stride, count))
#define fr_gather_i16v(from, stride, count) __as_short16(fr_gather_raw(from, 2, 2, stride, count))
#define fr_scatter_i8v(to, stride, count, x)                                                       \
  fr_scatter_raw(to, 1, 1, stride, count, __as_uchar32(x))
#define fr_scatter_i16v(to, stride, count, x)                                                      \
  fr_scatter_raw(to, 2, 2, stride, count, __as_uchar32(x))

/* 32-bit lanes. `lanes` reads them as the element's sign asks, for the shift that extends it. */
#define FR_DEFINE_SHUFFLED_LOAD(suffix, vector, stored, as_lanes, as_vector)                       \
  FR_INLINE vector fr_shuffle_in_##suffix(const stored *from, ptrdiff_t stride, ptrdiff_t count) { \
    if (!fr_is_shuffled(stride))                                                                   \
      return fr_pick_##suffix(from, stride, count);                                                \
    return as_vector(as_lanes(fr_gather_raw(from, sizeof *from, 4, stride, count)) >>              \
                     as_lanes(fr_splat_i32(32 - 8 * (int32_t)sizeof *from)));                      \
  }
FR_DEFINE_SHUFFLED_LOAD(f32, fr_f32v, float, __as_int8, __as_float8)
FR_DEFINE_SHUFFLED_LOAD(i32, fr_i32v, int32_t, __as_int8, __as_int8)
FR_DEFINE_SHUFFLED_LOAD(i16, fr_i32v, int16_t, __as_int8, __as_int8)
FR_DEFINE_SHUFFLED_LOAD(u16, fr_i32v, int16_t, __as_uint8, __as_int8)
FR_DEFINE_SHUFFLED_LOAD(i8, fr_i32v, int8_t, __as_int8, __as_int8)
FR_DEFINE_SHUFFLED_LOAD(u8, fr_i32v, int8_t, __as_uint8, __as_int8)

#define FR_DEFINE_SHUFFLED_STORE(suffix, vector, stored)                                           \
  FR_INLINE void fr_shuffle_out_##suffix(stored *to, ptrdiff_t stride, ptrdiff_t count,            \
                                         vector x) {                                               \
    if (fr_is_shuffled(stride) && (stride & (stride - 1)) == 0)                                    \
      fr_scatter_raw(to, sizeof *to, 4, stride, count, __as_uchar32(x));                           \
    else                                                                                           \
      fr_place_##suffix(to, stride, count, x);                                                     \
  }
FR_DEFINE_SHUFFLED_STORE(f32, fr_f32v, float)
FR_DEFINE_SHUFFLED_STORE(i32, fr_i32v, int32_t)
FR_DEFINE_SHUFFLED_STORE(i16, fr_i32v, int16_t)
FR_DEFINE_SHUFFLED_STORE(i8, fr_i32v, int8_t)

#define fr_gather_f32 fr_shuffle_in_f32
#define fr_gather_i32 fr_shuffle_in_i32
#define fr_gather_i16 fr_shuffle_in_i16
#define fr_gather_u16 fr_shuffle_in_u16
#define fr_gather_i8 fr_shuffle_in_i8
#define fr_gather_u8 fr_shuffle_in_u8
#define fr_scatter_f32 fr_shuffle_out_f32
#define fr_scatter_i32 fr_shuffle_out_i32
#define fr_scatter_i16 fr_shuffle_out_i16
#define fr_scatter_i8 fr_shuffle_out_i8

#define FR_DEFINE_UNPACKING_LOAD(suffix, stored, packed)                                           \
  FR_INLINE fr_i32v fr_load_##suffix(const stored *from, ptrdiff_t count) {                        \
    if (count < FR_LANES)                                                                          \
      return fr_gather_##suffix(from, 1, count);                                                   \
    return __as_int8(__vload_unpack_int((const packed *)from));                                    \
  }
FR_DEFINE_UNPACKING_LOAD(i8, int8_t, __char8)
FR_DEFINE_UNPACKING_LOAD(u8, int8_t, __uchar8)
FR_DEFINE_UNPACKING_LOAD(i16, int16_t, __short8)
FR_DEFINE_UNPACKING_LOAD(u16, int16_t, __ushort8)

#define FR_DEFINE_PACKING_STORE(suffix, stored, packed, intrinsic)                                 \
  FR_INLINE void fr_store_##suffix(stored *to, ptrdiff_t count, fr_i32v x) {                       \
    if (count < FR_LANES)                                                                          \
      fr_scatter_##suffix(to, 1, count, x);                                                        \
    else                                                                                           \
      intrinsic((packed *)to, x);                                                                  \
  }
FR_DEFINE_PACKING_STORE(i8, int8_t, __char8, __vstore_pack_byte)
FR_DEFINE_PACKING_STORE(i16, int16_t, __short8, __vstore_packl)

/* The streaming engines, 0 and 1. FR_OPEN_STREAM starts one on `count` elements, and each
 * FR_READ_STREAM takes its next whole vector, which is the one at `from`. */
FR_INLINE __SE_TEMPLATE_v1 fr_stream_of(ptrdiff_t count, __SE_ELETYPE element, __SE_VECLEN lanes,
                                        __SE_PROMOTE widening) {
  __SE_TEMPLATE_v1 stream = __gen_SE_TEMPLATE_v1();
  stream.ICNT0 = (uint32_t)count;
  stream.ELETYPE = element;
  stream.VECLEN = lanes;
  stream.PROMOTE = widening;
  return stream;
}

#define FR_STREAM_f32 __SE_ELETYPE_32BIT, __SE_VECLEN_8ELEMS, __SE_PROMOTE_OFF
#define FR_STREAM_i32 FR_STREAM_f32
#define FR_STREAM_i16 __SE_ELETYPE_16BIT, __SE_VECLEN_8ELEMS, __SE_PROMOTE_2X_SIGNEXT
#define FR_STREAM_u16 __SE_ELETYPE_16BIT, __SE_VECLEN_8ELEMS, __SE_PROMOTE_2X_ZEROEXT
#define FR_STREAM_i8 __SE_ELETYPE_8BIT, __SE_VECLEN_8ELEMS, __SE_PROMOTE_4X_SIGNEXT
#define FR_STREAM_u8 __SE_ELETYPE_8BIT, __SE_VECLEN_8ELEMS, __SE_PROMOTE_4X_ZEROEXT
#define FR_STREAM_i16v __SE_ELETYPE_16BIT, __SE_VECLEN_16ELEMS, __SE_PROMOTE_OFF
#define FR_STREAM_i8v __SE_ELETYPE_8BIT, __SE_VECLEN_32ELEMS, __SE_PROMOTE_OFF
#define FR_STREAMED_f32 __as_float8
#define FR_STREAMED_i32 __as_int8
#define FR_STREAMED_i16 __as_int8
#define FR_STREAMED_u16 __as_int8
#define FR_STREAMED_i8 __as_int8
#define FR_STREAMED_u8 __as_int8
#define FR_STREAMED_i16v __as_short16
#define FR_STREAMED_i8v __as_char32

#define FR_OPEN_STREAM(engine, suffix, from, count)                                                \
  do {                                                                                             \
    __SE_TEMPLATE_v1 fr_stream = fr_stream_of(count, FR_STREAM_##suffix);                          \
    __SE##engine##_OPEN((void *)(from), fr_stream);                                                \
  } while (0)
#define FR_READ_STREAM(engine, suffix, from, count) FR_STREAMED_##suffix(__SE##engine##ADV(int8))
#define FR_CLOSE_STREAM(engine) __SE##engine##_CLOSE()

#endif
