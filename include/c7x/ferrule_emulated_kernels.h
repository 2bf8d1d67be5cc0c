/* The firmware's MMALIB wrappers and its maximum pool on a host, as TI's sources describe them. A
 * geometry, alignment or scale that those do not vouch for is an error. ferrule_firmware.h includes
 * this. */
#ifndef FERRULE_EMULATED_KERNELS_H
#define FERRULE_EMULATED_KERNELS_H

#include "ferrule_emulator.h"

/* MMALIB's own codes. */
enum {
  FR_MMA_FAILURE = 1,
  FR_MMA_BAD_VALUE = 2,
  FR_MMA_BAD_DIMENSION = 4,
  FR_MMA_MISALIGNED = 8,
  FR_MMA_BAD_SHIFT = 12
};
enum { FR_MMA_ALIGNMENT = 64, FR_MMA_DEPTH_STEP = 32 };

/* A product is a matmul with one shift, whose weights have their output channels last. */
typedef enum fr_mma_kind {
  FR_MMA_CONV,
  FR_MMA_DEPTHWISE,
  FR_MMA_MATMUL,
  FR_MMA_PRODUCT
} fr_mma_kind;

/* A matmul is a 1x1 convolution of `width` pixels, with its channels last. */
typedef struct fr_mma_call {
  fr_mma_kind kind;
  int element_bytes;
  void *input, *weights, *bias, *scale, *shift, *output;
  ptrdiff_t channels, height, width, outputs, groups;
  ptrdiff_t kernel_h, kernel_w, stride_h, stride_w, pad_top, pad_bottom, pad_left, pad_right;
} fr_mma_call;

#define FR_MMA_POINTERS input, weights, bias, scale, shift, output
#define FR_MMA_GEOMETRY(outputs, groups)                                                           \
  channels, height, width, outputs, groups, kernel_h, kernel_w, stride_h, stride_w, pad_top,       \
      pad_bottom, pad_left, pad_right

static inline ptrdiff_t fr_mma_rows(const fr_mma_call *c) {
  return (c->height + c->pad_top + c->pad_bottom - c->kernel_h) / c->stride_h + 1;
}

static inline ptrdiff_t fr_mma_columns(const fr_mma_call *c) {
  return (c->width + c->pad_left + c->pad_right - c->kernel_w) / c->stride_w + 1;
}

static inline ptrdiff_t fr_mma_depth(const fr_mma_call *c) {
  return c->channels / c->groups * c->kernel_h * c->kernel_w;
}

static inline int fr_mma_is_channels_last(const fr_mma_call *c) { return c->kind >= FR_MMA_MATMUL; }

static inline int fr_mma_shift(const fr_mma_call *c, ptrdiff_t n) {
  return c->shift ? ((uint8_t *)c->shift)[c->kind == FR_MMA_PRODUCT ? 0 : n] : 0;
}

static inline int fr_mma_is_listed(const fr_mma_call *c) {
  const ptrdiff_t size = c->kernel_h == c->kernel_w ? c->kernel_h : 0, stride = c->stride_h;
  const ptrdiff_t step = FR_MMA_ALIGNMENT / c->element_bytes;
  if (c->channels < 1 || c->height < 1 || c->width < 1 || c->outputs < 1 || c->kernel_h < 1 ||
      c->kernel_w < 1 || stride != c->stride_w ||
      (c->pad_top | c->pad_bottom | c->pad_left | c->pad_right) < 0 ||
      c->height + c->pad_top + c->pad_bottom < c->kernel_h ||
      c->width + c->pad_left + c->pad_right < c->kernel_w)
    return 0;
  if (fr_mma_is_channels_last(c))
    return c->channels % step == 0 && c->outputs % step == 0 &&
           (c->kind != FR_MMA_PRODUCT || c->width % step == 0);
  if (c->kind == FR_MMA_DEPTHWISE)
    return (stride == 1 || stride == 2) && c->groups == c->channels &&
           (size == 3 || (c->element_bytes == 1 && (size == 5 || (size == 7 && stride == 1))));
  return stride == 1 || (stride == 2 && size <= 7 && size % 2 == 1) || (stride == 3 && size == 3) ||
         (stride == 4 && size == 11);
}

static inline int fr_mma_check_memory(const fr_mma_call *c) {
  const ptrdiff_t size = c->element_bytes, row_bytes = fr_mma_columns(c) * size;
  const size_t weight_bytes = (size_t)(c->outputs * fr_mma_depth(c) * size);
  const fr_range input = fr_range_of(c->input, (size_t)(c->channels * c->height * c->width * size));
  const fr_range weights = fr_range_of(c->weights, weight_bytes);
  const fr_range output = fr_range_of(c->output, (size_t)(c->outputs * fr_mma_rows(c) * row_bytes));
  const long guard = (long)fr_whole_lines((size_t)fr_max_index(1, c->pad_top * c->width * size));
  /* TI gives no figure for a wrapper's own handle, so one line stands for it. */
  size_t scratch = FR_LINE_BYTES;
  if ((input.begin | weights.begin | output.begin) % FR_MMA_ALIGNMENT != 0)
    return fr_reject(FR_MMA_MISALIGNED, "an operand of the MMA is not aligned to 64 bytes");
  if (fr_overlap(output, input) || fr_overlap(output, weights))
    return fr_reject(FR_MMA_BAD_VALUE, "the output of the MMA overlaps what it reads");
  if (fr_check_access("input", input, 0) || fr_check_access("weights", weights, 0) ||
      fr_check_access("output", output, 1))
    return -1;
  if (fr_is_in_l2(input) && fr_l2_offset(input.begin) < guard)
    return fr_reject(-1, "L2 overrun: the input needs a guard of %ld bytes ahead of it", guard);
  if (c->kind == FR_MMA_DEPTHWISE)
    scratch += fr_whole_lines(weight_bytes);
  if (c->kind == FR_MMA_DEPTHWISE && row_bytes % FR_MMA_ALIGNMENT != 0)
    scratch += (size_t)(c->outputs * fr_mma_rows(c) * (row_bytes / FR_MMA_ALIGNMENT + 1) *
                        FR_MMA_ALIGNMENT);
  return fr_borrow_from_pool(scratch);
}

static inline int fr_mma_check(const fr_mma_call *c) {
  if (!c->input || !c->weights || !c->output)
    return fr_reject(-1, "an operand of the MMA is null");
  if (!fr_mma_is_listed(c))
    return fr_reject(FR_MMA_BAD_DIMENSION,
                     "the MMA does not take %td to %td channels with a %tdx%td kernel at stride "
                     "%tdx%td",
                     c->channels, c->outputs, c->kernel_h, c->kernel_w, c->stride_h, c->stride_w);
  if (c->kind == FR_MMA_DEPTHWISE && (c->height + c->pad_top + c->pad_bottom) % c->stride_h != 0)
    return fr_reject(FR_MMA_BAD_DIMENSION,
                     "a depthwise layer at stride 2 needs an even number of rows with its padding");
  for (ptrdiff_t n = 0; n < c->outputs; ++n) {
    if (c->scale && (((uint8_t *)c->scale)[n] < 1 || ((uint8_t *)c->scale)[n] > 127))
      return fr_reject(FR_MMA_BAD_VALUE, "the scale of channel %td is not from 1 to 127", n);
    if (fr_mma_shift(c, n) > 31)
      return fr_reject(FR_MMA_BAD_SHIFT, "the shift of channel %td is above 31", n);
  }
  return fr_mma_check_memory(c);
}

static inline int16_t fr_mma_load(const fr_mma_call *c, const void *data, ptrdiff_t index) {
  return c->element_bytes == 1 ? ((const int8_t *)data)[index] : ((const int16_t *)data)[index];
}

/* The inputs under one output pixel of one group, in the order of the weights. */
static inline void fr_mma_gather(const fr_mma_call *c, ptrdiff_t group, ptrdiff_t top,
                                 ptrdiff_t left, int16_t *window) {
  const ptrdiff_t count = c->channels / c->groups;
  const ptrdiff_t channel_step = fr_mma_is_channels_last(c) ? 1 : c->height * c->width;
  const ptrdiff_t pixel_step = fr_mma_is_channels_last(c) ? c->channels : 1;
  for (ptrdiff_t k = group * count; k < (group + 1) * count; ++k)
    for (ptrdiff_t y = top; y < top + c->kernel_h; ++y)
      for (ptrdiff_t x = left; x < left + c->kernel_w; ++x)
        *window++ =
            y < 0 || y >= c->height || x < 0 || x >= c->width
                ? (int16_t)0
                : fr_mma_load(c, c->input, k * channel_step + (y * c->width + x) * pixel_step);
}

/* `depth` is a multiple of FR_MMA_DEPTH_STEP. Saying so lets the host's compiler vectorise. */
static inline int64_t fr_mma_dot(const int16_t *a, const int16_t *b, ptrdiff_t depth, int is_wide) {
  const ptrdiff_t safe_terms = 1 << 16;
  int64_t sum = 0;
  int32_t narrow = 0;
  if (is_wide || depth > safe_terms)
    for (ptrdiff_t k = 0; k < depth; ++k)
      sum += (int32_t)a[k] * b[k];
  else
    for (ptrdiff_t k = 0; k < (depth & -FR_MMA_DEPTH_STEP); ++k)
      narrow += (int32_t)a[k] * b[k];
  return sum + narrow;
}

static inline int fr_mma_store(const fr_mma_call *c, ptrdiff_t n, ptrdiff_t index, int64_t sum) {
  const int is_wide = c->element_bytes == 2, shift = fr_mma_shift(c, n);
  const int64_t most = is_wide ? INT16_MAX : INT8_MAX, room = is_wide ? INT64_MAX >> 8 : INT32_MAX;
  if (c->bias)
    sum += is_wide ? ((int64_t *)c->bias)[n] : ((int32_t *)c->bias)[n];
  if (sum > room || sum < -room - 1)
    return fr_reject(FR_MMA_BAD_VALUE, "the accumulator of channel %td overflows", n);
  sum *= c->scale ? ((uint8_t *)c->scale)[n] : 1;
  sum = (sum + ((int64_t)1 << shift >> 1)) >> shift;
  sum = sum > most ? most : sum < -most - 1 ? -most - 1 : sum;
  if (is_wide)
    ((int16_t *)c->output)[index] = (int16_t)sum;
  else
    ((int8_t *)c->output)[index] = (int8_t)sum;
  return 0;
}

static __attribute__((noinline, unused)) int fr_mma_compute(const fr_mma_call *c) {
  const ptrdiff_t depth = fr_mma_depth(c), per_group = c->outputs / c->groups;
  const ptrdiff_t padded = (depth + FR_MMA_DEPTH_STEP - 1) & -FR_MMA_DEPTH_STEP;
  const ptrdiff_t columns = fr_mma_columns(c), pixels = fr_mma_rows(c) * columns;
  /* One window, and then the weights of each output channel, all padded with zeros. */
  int16_t *const window = (int16_t *)calloc((size_t)((c->outputs + 1) * padded), sizeof(int16_t));
  int status = 0;
  if (!window)
    return fr_reject(-1, "the host is out of memory");
  for (ptrdiff_t n = 0; n < c->outputs; ++n)
    for (ptrdiff_t k = 0; k < depth; ++k)
      window[(n + 1) * padded + k] = fr_mma_load(
          c, c->weights, c->kind == FR_MMA_PRODUCT ? k * c->outputs + n : n * depth + k);
  for (ptrdiff_t group = 0; group < c->groups; ++group) {
    for (ptrdiff_t pixel = 0; pixel < pixels && status == 0; ++pixel) {
      fr_mma_gather(c, group, pixel / columns * c->stride_h - c->pad_top,
                    pixel % columns * c->stride_w - c->pad_left, window);
      for (ptrdiff_t n = group * per_group; n < (group + 1) * per_group && status == 0; ++n)
        status = fr_mma_store(
            c, n, fr_mma_is_channels_last(c) ? pixel * c->outputs + n : n * pixels + pixel,
            fr_mma_dot(window, window + (n + 1) * padded, padded, c->element_bytes == 2));
    }
  }
  free(window);
  return status;
}

static inline int fr_mma_run(const fr_mma_call *c) {
  fr_emulator_report *report = &fr_emulator.report;
  int64_t macs;
  const int status = fr_mma_check(c);
  if (status != 0)
    return status;
  if (++report->mma_calls == report->failing_call)
    return FR_MMA_FAILURE;
  macs = (int64_t)c->outputs * fr_mma_depth(c) * fr_mma_rows(c) * fr_mma_columns(c);
  report->mma_macs += macs;
  if (fr_is_in_l2(fr_range_of(c->input, 1)) && fr_is_in_l2(fr_range_of(c->weights, 1)))
    report->mma_macs_from_l2 += macs;
  fr_emulator.is_overlapped = 1;
  return fr_mma_compute(c);
}

#define FR_DEFINE_MMA_WRAPPERS(suffix, bytes)                                                      \
  FR_FIRMWARE int32_t mmalib_conv2d_##suffix(FR_MMA_OPERANDS, FR_MMA_IMAGE, int32_t outputs,       \
                                             FR_MMA_WINDOW) {                                      \
    const fr_mma_call call = {FR_MMA_CONV, bytes, FR_MMA_POINTERS, FR_MMA_GEOMETRY(outputs, 1)};   \
    return fr_mma_run(&call);                                                                      \
  }                                                                                                \
  FR_FIRMWARE int32_t mmalib_depthwise_conv2d_##suffix(FR_MMA_OPERANDS, FR_MMA_IMAGE,              \
                                                       FR_MMA_WINDOW, int32_t groups) {            \
    const fr_mma_call call = {FR_MMA_DEPTHWISE, bytes, FR_MMA_POINTERS,                            \
                              FR_MMA_GEOMETRY(channels, groups)};                                  \
    return fr_mma_run(&call);                                                                      \
  }                                                                                                \
  FR_FIRMWARE int32_t mmalib_matmul_bias_##suffix(FR_MMA_OPERANDS, int32_t m, int32_t k,           \
                                                  int32_t n) {                                     \
    const fr_mma_call call = {                                                                     \
        FR_MMA_MATMUL, bytes, FR_MMA_POINTERS, k, 1, m, n, 1, 1, 1, 1, 1, 0, 0, 0, 0};             \
    return fr_mma_run(&call);                                                                      \
  }
FR_DEFINE_MMA_WRAPPERS(i8, 1)
FR_DEFINE_MMA_WRAPPERS(i16, 2)

FR_FIRMWARE int32_t mmalib_matmul_i16(void *input, void *weights, void *output, int32_t m,
                                      int32_t k, int32_t n, int32_t shift) {
  uint8_t shared = (uint8_t)(shift < 0 || shift > UINT8_MAX ? UINT8_MAX : shift);
  const fr_mma_call call = {FR_MMA_PRODUCT,
                            2,
                            input,
                            weights,
                            NULL,
                            NULL,
                            &shared,
                            output,
                            k,
                            1,
                            m,
                            n,
                            1,
                            1,
                            1,
                            1,
                            1,
                            0,
                            0,
                            0,
                            0};
  return fr_mma_run(&call);
}

FR_FIRMWARE int32_t mmalib_conv2d_i8_sliced(FR_MMA_OPERANDS, FR_MMA_IMAGE, int32_t outputs,
                                            FR_MMA_WINDOW, int32_t first) {
  fr_mma_call call = {FR_MMA_CONV, 1, FR_MMA_POINTERS, FR_MMA_GEOMETRY(outputs, 1)};
  if (!bias || !scale || !shift || !output || first < 0)
    return fr_reject(-1, "a sliced convolution needs all of its arrays");
  if (fr_mma_is_listed(&call)) {
    call.bias = (int32_t *)bias + first;
    call.scale = (uint8_t *)scale + first;
    call.shift = (uint8_t *)shift + first;
    call.output = (int8_t *)output + first * fr_mma_rows(&call) * fr_mma_columns(&call);
  }
  return fr_mma_run(&call);
}

FR_FIRMWARE int32_t mmalib_conv2d_i8_grouped_loop(FR_MMA_OPERANDS, FR_MMA_IMAGE, int32_t outputs,
                                                  FR_MMA_WINDOW, int32_t groups) {
  const fr_mma_call call = {FR_MMA_CONV, 1, FR_MMA_POINTERS, FR_MMA_GEOMETRY(outputs, groups)};
  if (!bias || !scale || !shift)
    return fr_reject(-1, "a grouped convolution needs all of its arrays");
  if (groups <= 1 || groups == channels || channels % groups != 0 || outputs % groups != 0)
    return fr_reject(-1, "%d to %d channels do not form %d groups", channels, outputs, groups);
  return fr_mma_run(&call);
}

FR_FIRMWARE int32_t c7x_int8_max_pool(const void *input, void *output, int32_t batch, FR_MMA_IMAGE,
                                      int32_t rows, int32_t columns, int32_t kernel_h,
                                      int32_t kernel_w, int32_t stride_h, int32_t stride_w,
                                      int32_t pad_top, int32_t pad_left) {
  const ptrdiff_t planes = (ptrdiff_t)batch * channels;
  const int8_t *plane = (const int8_t *)input;
  int8_t *result = (int8_t *)output;
  if (fr_check_access("input", fr_range_of(input, (size_t)(planes * height * width)), 0) ||
      fr_check_access("output", fr_range_of(output, (size_t)(planes * rows * columns)), 1))
    return -1;
  for (ptrdiff_t n = 0; n < planes; ++n, plane += (ptrdiff_t)height * width) {
    for (ptrdiff_t pixel = 0; pixel < (ptrdiff_t)rows * columns; ++pixel) {
      const ptrdiff_t top = pixel / columns * stride_h - pad_top;
      const ptrdiff_t left = pixel % columns * stride_w - pad_left;
      int8_t most = INT8_MIN;
      for (ptrdiff_t y = fr_max_index(top, 0); y < fr_min_index(top + kernel_h, height); ++y)
        for (ptrdiff_t x = fr_max_index(left, 0); x < fr_min_index(left + kernel_w, width); ++x)
          most = plane[y * width + x] > most ? plane[y * width + x] : most;
      *result++ = most;
    }
  }
  return 0;
}

#endif
