#include "linux/emulated_mma.h"

#include "ferrule_firmware.h"

#define EXPORT(function) {#function, (const void *)(function)}

const void *ferrule_find_emulated(const char *name) {
  static const struct {
    const char *name;
    const void *address;
  } exports[] = {
      EXPORT(mmalib_conv2d_i8),           EXPORT(mmalib_conv2d_i16),
      EXPORT(mmalib_conv2d_i8_sliced),    EXPORT(mmalib_conv2d_i8_grouped_loop),
      EXPORT(mmalib_depthwise_conv2d_i8), EXPORT(mmalib_depthwise_conv2d_i16),
      EXPORT(mmalib_matmul_bias_i8),      EXPORT(mmalib_matmul_bias_i16),
      EXPORT(mmalib_matmul_i16),          EXPORT(c7x_int8_max_pool),
  };
  for (size_t i = 0; i < sizeof exports / sizeof *exports; ++i)
    if (strcmp(exports[i].name, name) == 0)
      return exports[i].address;
  return NULL;
}

char *ferrule_emulator_log(void) { return fr_emulator.report.log; }
