/* Microkernels that each make one mistake. faulty_cc puts this after the real ones. */

FR_INLINE fr_tile without_bias(fr_tile t) {
  t.has_bias = 0;
  return t;
}

FR_INLINE fr_tile without_last_tap(fr_tile t) {
  t.taps[1] -= t.taps[1] > 1;
  return t;
}

#if defined(MATMUL_FORGETS_BIAS)
#define fr_tile_matmul_f32(t, ...) fr_tile_matmul_f32(without_bias(t), __VA_ARGS__)
#elif defined(MAX_MISSES_A_TAP)
#define fr_tile_max_f32(t, ...) fr_tile_max_f32(without_last_tap(t), __VA_ARGS__)
#elif defined(SUM_CRASHES)
#define fr_tile_sum_f32(t, ...) (fr_tile_sum_f32(t, __VA_ARGS__), __builtin_trap())
#endif
