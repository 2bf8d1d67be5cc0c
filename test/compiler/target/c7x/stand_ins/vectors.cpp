// The C7x's vector operations as functions on arrays, for a test to call.
#define FR_LANES 8
#include "ferrule_c7x.h"
#include "ferrule_vector.h"

extern "C" {

void divide(const float *x, const float *y, float *quotients, float *roots, ptrdiff_t count) {
  for (ptrdiff_t n = 0; n < count; n += FR_LANES) {
    const fr_f32v dividends = fr_load_f32(x + n, FR_LANES);
    fr_store_f32(quotients + n, FR_LANES, fr_div(dividends, fr_load_f32(y + n, FR_LANES)));
    fr_store_f32(roots + n, FR_LANES, fr_sqrt(dividends));
  }
}

// Each gives the whole vector that it read, and also writes that to `to`.
#define DEFINE_MOVE(load, store, stored)                                                           \
  void move_##load(const stored *from, ptrdiff_t stride, ptrdiff_t count, void *lanes, stored *to, \
                   ptrdiff_t to_stride) {                                                          \
    const auto x =                                                                                 \
        stride == 1 ? fr_load_##load(from, count) : fr_gather_##load(from, stride, count);         \
    memcpy(lanes, &x, sizeof x);                                                                   \
    if (to_stride == 1)                                                                            \
      fr_store_##store(to, count, x);                                                              \
    else                                                                                           \
      fr_scatter_##store(to, to_stride, count, x);                                                 \
  }
DEFINE_MOVE(f32, f32, float)
DEFINE_MOVE(i32, i32, int32_t)
DEFINE_MOVE(i16, i16, int16_t)
DEFINE_MOVE(u16, i16, int16_t)
DEFINE_MOVE(i8, i8, int8_t)
DEFINE_MOVE(u8, i8, int8_t)
DEFINE_MOVE(i16v, i16v, int16_t)
DEFINE_MOVE(i8v, i8v, int8_t)
}
