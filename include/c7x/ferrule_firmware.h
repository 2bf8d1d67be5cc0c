/* The exports of TI's c7x_compute firmware that generated code uses, and how it calls them. With
 * any compiler but TI's they are emulated, unless FERRULE_EXTERNAL_FIRMWARE is defined. */
#ifndef FERRULE_FIRMWARE_H
#define FERRULE_FIRMWARE_H

#include "ferrule_scalar.h"

#if defined(__TI_COMPILER_VERSION__) || defined(FERRULE_EXTERNAL_FIRMWARE)
#define FR_EMULATED 0
#else
#define FR_EMULATED 1
#endif

/* clang-format off */
#ifdef __cplusplus
#define FR_EXTERN_C extern "C"
#define FR_ZEROED {}
#else
#define FR_EXTERN_C extern
#define FR_ZEROED {0}
#endif
/* clang-format on */

#if defined(__TI_COMPILER_VERSION__)
#include <c7x.h>
#define FR_PRAGMA(text) _Pragma(#text)
#define FR_MUST_ITERATE(count) FR_PRAGMA(MUST_ITERATE(count, count))
#define FR_TICKS() __TSC
#else
#define FR_MUST_ITERATE(count)
#endif

#ifndef FR_FIRMWARE
#if FR_EMULATED
#define FR_FIRMWARE static __attribute__((noinline, unused))
#else
#define FR_FIRMWARE FR_EXTERN_C
#endif
#endif

#define FR_MMA_OPERANDS                                                                            \
  void *input, void *weights, void *bias, void *scale, void *shift, void *output
#define FR_MMA_IMAGE int32_t channels, int32_t height, int32_t width
#define FR_MMA_WINDOW                                                                              \
  int32_t kernel_h, int32_t kernel_w, int32_t stride_h, int32_t stride_w, int32_t pad_top,         \
      int32_t pad_bottom, int32_t pad_left, int32_t pad_right

/* clang-format off */
FR_FIRMWARE void tvm_dsp_log(const char *format, ...);
FR_FIRMWARE uint8_t *tvm_dsp_get_l2_base(void);
FR_FIRMWARE uint32_t tvm_dsp_get_l2_size(void);
FR_FIRMWARE int tvm_dsp_dma_copy(int queue, void *to, const void *from, int bytes, int bypass);
FR_FIRMWARE int tvm_dsp_dma_wait(int queue, int most_in_flight);
FR_FIRMWARE int32_t mmalib_conv2d_i8(FR_MMA_OPERANDS, FR_MMA_IMAGE, int32_t outputs, FR_MMA_WINDOW);
FR_FIRMWARE int32_t mmalib_conv2d_i16(FR_MMA_OPERANDS, FR_MMA_IMAGE, int32_t outputs,
                                      FR_MMA_WINDOW);
FR_FIRMWARE int32_t mmalib_conv2d_i8_sliced(FR_MMA_OPERANDS, FR_MMA_IMAGE, int32_t outputs,
                                            FR_MMA_WINDOW, int32_t first);
FR_FIRMWARE int32_t mmalib_conv2d_i8_grouped_loop(FR_MMA_OPERANDS, FR_MMA_IMAGE, int32_t outputs,
                                                  FR_MMA_WINDOW, int32_t groups);
FR_FIRMWARE int32_t mmalib_depthwise_conv2d_i8(FR_MMA_OPERANDS, FR_MMA_IMAGE, FR_MMA_WINDOW,
                                               int32_t groups);
FR_FIRMWARE int32_t mmalib_depthwise_conv2d_i16(FR_MMA_OPERANDS, FR_MMA_IMAGE, FR_MMA_WINDOW,
                                                int32_t groups);
FR_FIRMWARE int32_t mmalib_matmul_bias_i8(FR_MMA_OPERANDS, int32_t m, int32_t k, int32_t n);
FR_FIRMWARE int32_t mmalib_matmul_bias_i16(FR_MMA_OPERANDS, int32_t m, int32_t k, int32_t n);
FR_FIRMWARE int32_t mmalib_matmul_i16(void *input, void *weights, void *output, int32_t m, int32_t k,
                                      int32_t n, int32_t shift);
FR_FIRMWARE int32_t c7x_int8_max_pool(const void *input, void *output, int32_t batch, FR_MMA_IMAGE,
                                      int32_t rows, int32_t columns, int32_t kernel_h,
                                      int32_t kernel_w, int32_t stride_h, int32_t stride_w,
                                      int32_t pad_top, int32_t pad_left);
/* clang-format on */

#if FR_EMULATED
#include "ferrule_emulated_kernels.h"
#define FR_BEGIN_RUN() fr_emulator_begin_run()
#define FR_END_LAYER(status) fr_emulator_end_layer(status)
#define FR_FAST_BUFFER(type, address, bytes) FR_BUFFER(type, fr_emulator_declare(address, bytes))
#else
#define FR_BEGIN_RUN() ((void)0)
#define FR_END_LAYER(status) (status)
#define FR_FAST_BUFFER(type, address, bytes) FR_BUFFER(type, address)
#endif

/* A failure is described in the firmware's log, which the caller receives with the status. */
#define FR_CALL(function, ...)                                                                     \
  do {                                                                                             \
    const int fr_result = function(__VA_ARGS__);                                                   \
    if (fr_result != 0) {                                                                          \
      tvm_dsp_log("%s returned %d\n", #function, fr_result);                                       \
      return FERRULE_ERROR_KERNEL;                                                                 \
    }                                                                                              \
  } while (0)

#define FR_LAYER(name, call)                                                                       \
  do {                                                                                             \
    if (FR_END_LAYER(call) != FERRULE_OK) {                                                        \
      tvm_dsp_log("layer '%s' failed\n", name);                                                    \
      return FERRULE_ERROR_KERNEL;                                                                 \
    }                                                                                              \
  } while (0)

FR_INLINE int fr_require_l2(uint32_t bytes) {
  if (bytes <= tvm_dsp_get_l2_size())
    return FERRULE_OK;
  tvm_dsp_log("the model needs %u bytes of L2, and the firmware has %u\n", (unsigned)bytes,
              (unsigned)tvm_dsp_get_l2_size());
  return FERRULE_ERROR_KERNEL;
}

/* The fast memory is L2. */
#define FR_REQUIRE_FAST_MEMORY(bytes) FR_RETURN_IF_ERROR(fr_require_l2(bytes))
#define FR_FAST_MEMORY() tvm_dsp_get_l2_base()
#define FR_DMA_START(to, from, bytes) FR_CALL(tvm_dsp_dma_copy, 0, to, from, bytes, 0)
#define FR_DMA_WAIT() FR_CALL(tvm_dsp_dma_wait, 0, 0)

#endif
