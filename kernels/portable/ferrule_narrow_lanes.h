/* Vectors of bytes and of halfwords that fill a whole register, as plain C on each lane. An
 * instruction set that has them defines the same names.
 *
 * Loads and stores touch only `count` elements, and the other lanes load as zero. An operation
 * whose name has a `u` reads its lanes as unsigned. */
#ifndef FERRULE_NARROW_LANES_H
#define FERRULE_NARROW_LANES_H

#include "ferrule_types.h"

#define FR_EACH_NARROW_LANE(bits, count)                                                           \
  for (int n = 0; n < FR_LANES * 32 / (bits) && n < (count); ++n)

/* `value` is an expression in x and y. */
#define FR_DEFINE_NARROW_OPERATION(name, bits, meant, value)                                       \
  FR_INLINE fr_i##bits##v name(fr_i##bits##v a, fr_i##bits##v b) {                                 \
    FR_EACH_NARROW_LANE(bits, INT32_MAX) {                                                         \
      const meant x = (meant)a.lanes[n], y = (meant)b.lanes[n];                                    \
      a.lanes[n] = (int##bits##_t)(value);                                                         \
    }                                                                                              \
    return a;                                                                                      \
  }

#define FR_DEFINE_NARROW_VECTOR(bits)                                                              \
  typedef struct {                                                                                 \
    int##bits##_t lanes[FR_LANES * 32 / (bits)];                                                   \
  } fr_i##bits##v;                                                                                 \
  FR_INLINE fr_i##bits##v fr_splat_i##bits(int##bits##_t value) {                                  \
    fr_i##bits##v x;                                                                               \
    FR_EACH_NARROW_LANE(bits, INT32_MAX) { x.lanes[n] = value; }                                   \
    return x;                                                                                      \
  }                                                                                                \
  FR_INLINE fr_i##bits##v fr_gather_i##bits##v(const int##bits##_t *from, ptrdiff_t stride,        \
                                               ptrdiff_t count) {                                  \
    fr_i##bits##v x = fr_splat_i##bits(0);                                                         \
    FR_EACH_NARROW_LANE(bits, count) { x.lanes[n] = from[n * stride]; }                            \
    return x;                                                                                      \
  }                                                                                                \
  FR_INLINE void fr_scatter_i##bits##v(int##bits##_t *to, ptrdiff_t stride, ptrdiff_t count,       \
                                       fr_i##bits##v x) {                                          \
    FR_EACH_NARROW_LANE(bits, count) { to[n * stride] = x.lanes[n]; }                              \
  }                                                                                                \
  FR_INLINE fr_i##bits##v fr_load_i##bits##v(const int##bits##_t *from, ptrdiff_t count) {         \
    fr_i##bits##v x = {{0}};                                                                       \
    memcpy(x.lanes, from, (size_t)count * sizeof *from);                                           \
    return x;                                                                                      \
  }                                                                                                \
  FR_INLINE void fr_store_i##bits##v(int##bits##_t *to, ptrdiff_t count, fr_i##bits##v x) {        \
    memcpy(to, x.lanes, (size_t)count * sizeof *to);                                               \
  }                                                                                                \
  FR_DEFINE_NARROW_OPERATION(fr_max_i##bits, bits, int##bits##_t, x > y ? x : y)                   \
  FR_DEFINE_NARROW_OPERATION(fr_min_i##bits, bits, int##bits##_t, x < y ? x : y)                   \
  FR_DEFINE_NARROW_OPERATION(fr_max_u##bits, bits, uint##bits##_t, x > y ? x : y)                  \
  FR_DEFINE_NARROW_OPERATION(fr_min_u##bits, bits, uint##bits##_t, x < y ? x : y)                  \
  FR_DEFINE_NARROW_OPERATION(fr_xor_i##bits, bits, uint##bits##_t, x ^ y)

FR_DEFINE_NARROW_VECTOR(8)
FR_DEFINE_NARROW_VECTOR(16)

FR_INLINE fr_i8v fr_lookup_i8(const uint8_t *table, fr_i8v x) {
  FR_EACH_NARROW_LANE(8, INT32_MAX) { x.lanes[n] = (int8_t)table[(uint8_t)x.lanes[n]]; }
  return x;
}

/* With no streaming engine, a stream is its loads. */
#define FR_OPEN_STREAM(engine, suffix, from, count) ((void)0)
#define FR_READ_STREAM(engine, suffix, from, count) fr_load_##suffix(from, count)
#define FR_CLOSE_STREAM(engine) ((void)0)

#endif
