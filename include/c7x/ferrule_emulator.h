/* The firmware's L2, DMA engine, pool and log on a host. It is stricter than a board, where most of
 * what it rejects would give wrong data in silence. Each thread has an emulator of its own.
 * ferrule_firmware.h includes this. */
#ifndef FERRULE_EMULATOR_H
#define FERRULE_EMULATOR_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define FR_L2_BYTES 0x140000
#define FR_POOL_BYTES (352 << 20)
#define FR_LINE_BYTES 128
#define FR_POISON 0x5b
#define FR_MOST_L2_BUFFERS 256

/* python/ferrule/c7x/emulator.py mirrors this. */
typedef struct fr_emulator_report {
  /* Settings. Zero leaves the board's own behaviour. */
  int64_t l2_bytes, pool_bytes;
  int64_t failing_call; /* the MMA call of a run, counted from 1, that reports a failure */
  /* Counts of the last run. */
  int64_t dma_transfers, dma_bytes;
  int64_t later_transfers; /* those of the tile after the last one's: as long, and next to it */
  int64_t overlapped_transfers; /* those in flight during an MMA call */
  int64_t mma_calls, mma_macs;  /* with the products of padding */
  int64_t mma_macs_from_l2;     /* of calls whose input and weights are both in L2 */
  int64_t l2_peak, pool_peak;
  char log[2048];
} fr_emulator_report;

typedef struct fr_range {
  uintptr_t begin, end;
} fr_range;

static __thread struct fr_emulator_state {
  fr_emulator_report report;
  /* What the running layer was given of L2. */
  fr_range buffers[FR_MOST_L2_BUFFERS];
  int buffer_count, has_failed;
  fr_range last_source;
  /* The transfer in flight, unless `bytes` is 0. */
  uint8_t *to;
  const uint8_t *from;
  size_t bytes;
  int is_overlapped;
  /* The second is L2 as the last layer left it. */
  uint8_t l2[FR_L2_BYTES + FR_LINE_BYTES], before[FR_L2_BYTES];
} fr_emulator;

static inline void fr_emulator_print(const char *format, va_list arguments) {
  char *const log = fr_emulator.report.log;
  const size_t used = strlen(log);
  vsnprintf(log + used, sizeof fr_emulator.report.log - used, format, arguments);
}

FR_FIRMWARE void tvm_dsp_log(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fr_emulator_print(format, arguments);
  va_end(arguments);
}

/* Logs why, fails the running layer, and gives back `status`. */
static inline int fr_reject(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fr_emulator_print(format, arguments);
  va_end(arguments);
  tvm_dsp_log("\n");
  fr_emulator.has_failed = 1;
  return status;
}

FR_FIRMWARE uint8_t *tvm_dsp_get_l2_base(void) {
  return fr_emulator.l2 + (0 - (uintptr_t)fr_emulator.l2) % FR_LINE_BYTES;
}

FR_FIRMWARE uint32_t tvm_dsp_get_l2_size(void) {
  const int64_t bytes = fr_emulator.report.l2_bytes;
  return bytes > 0 && bytes < FR_L2_BYTES ? (uint32_t)bytes : FR_L2_BYTES;
}

static inline fr_range fr_range_of(const void *start, size_t bytes) {
  const fr_range range = {(uintptr_t)start, (uintptr_t)start + bytes};
  return range;
}

static inline int fr_overlap(fr_range a, fr_range b) { return a.begin < b.end && b.begin < a.end; }

static inline int fr_is_in_l2(fr_range range) {
  return fr_overlap(range, fr_range_of(tvm_dsp_get_l2_base(), FR_L2_BYTES));
}

static inline long fr_l2_offset(uintptr_t address) {
  return (long)(address - (uintptr_t)tvm_dsp_get_l2_base());
}

static inline size_t fr_whole_lines(size_t bytes) {
  return (bytes + FR_LINE_BYTES - 1) / FR_LINE_BYTES * FR_LINE_BYTES;
}

/* Gives the next layer a buffer in L2. One that lies outside is replaced by the start of L2, so
 * that the layer, which has already failed, harms nothing. */
static inline void *fr_emulator_declare(uint8_t *start, size_t bytes) {
  const long begin = fr_l2_offset((uintptr_t)start), end = begin + (long)fr_whole_lines(bytes);
  if (begin < 0 || end > (long)tvm_dsp_get_l2_size()) {
    fr_reject(0, "L2 overrun: a buffer ends at byte %ld of %u", end, tvm_dsp_get_l2_size());
    return tvm_dsp_get_l2_base();
  }
  if (fr_emulator.buffer_count == FR_MOST_L2_BUFFERS)
    fr_reject(0, "the emulator follows at most %d L2 buffers in a layer", FR_MOST_L2_BUFFERS);
  else
    fr_emulator.buffers[fr_emulator.buffer_count++] = fr_range_of(start, bytes);
  if (end > fr_emulator.report.l2_peak)
    fr_emulator.report.l2_peak = end;
  return start;
}

/* Zero if the running layer may read `range` now, or write it. */
static inline int fr_check_access(const char *what, fr_range range, int writes) {
  const struct fr_emulator_state *e = &fr_emulator;
  if (e->bytes && (fr_overlap(range, fr_range_of(e->to, fr_whole_lines(e->bytes))) ||
                   (writes && fr_overlap(range, fr_range_of(e->from, e->bytes)))))
    return fr_reject(-1, "a wait is missing: a transfer in flight overlaps the %s", what);
  if (!fr_is_in_l2(range))
    return 0;
  for (int i = 0; i < e->buffer_count; ++i)
    if (e->buffers[i].begin <= range.begin && range.end <= e->buffers[i].end)
      return 0;
  return fr_reject(-1, "L2 overrun: no buffer of the layer holds the %s, at bytes %ld to %ld", what,
                   fr_l2_offset(range.begin), fr_l2_offset(range.end));
}

/* Zero if a kernel can take `bytes` from the DDR pool for the length of its call. */
static inline int fr_borrow_from_pool(size_t bytes) {
  fr_emulator_report *report = &fr_emulator.report;
  const long size = report->pool_bytes > 0 ? (long)report->pool_bytes : FR_POOL_BYTES;
  const long needed = (long)fr_whole_lines(bytes);
  if (needed > size)
    return fr_reject(-1, "the DDR pool is exhausted: %ld bytes wanted of %ld", needed, size);
  if (needed > report->pool_peak)
    report->pool_peak = needed;
  return 0;
}

FR_FIRMWARE int tvm_dsp_dma_copy(int queue, void *to, const void *from, int bytes, int bypass) {
  struct fr_emulator_state *e = &fr_emulator;
  const int largest_block = 32768, most_blocks = 65535;
  (void)bypass;
  if (queue != 0 || bytes <= 0 || !to || !from)
    return fr_reject(-1, "a transfer needs queue 0, a size and two addresses");
  if (e->bytes)
    return fr_reject(-1, "a wait is missing: a second transfer starts while one is in flight");
  if (bytes / fr_min_index(bytes & -bytes, largest_block) > most_blocks)
    return fr_reject(-1, "a transfer of %d bytes would be cut short", bytes);
  if ((uintptr_t)to % FR_LINE_BYTES != 0)
    return fr_reject(-1, "a transfer's destination does not start a cache line");
  if (fr_check_access("destination of a transfer", fr_range_of(to, (size_t)bytes), 1) ||
      fr_check_access("source of a transfer", fr_range_of(from, (size_t)bytes), 0))
    return -1;
  e->to = (uint8_t *)to;
  e->from = (const uint8_t *)from;
  e->bytes = (size_t)bytes;
  e->is_overlapped = 0;
  memset(to, FR_POISON, e->bytes);
  e->report.dma_transfers += 1;
  e->report.dma_bytes += bytes;
  e->report.later_transfers += (uintptr_t)from > e->last_source.begin &&
                               (uintptr_t)from <= e->last_source.end &&
                               e->last_source.end - e->last_source.begin == e->bytes;
  e->last_source = fr_range_of(from, e->bytes);
  return 0;
}

FR_FIRMWARE int tvm_dsp_dma_wait(int queue, int most_in_flight) {
  struct fr_emulator_state *e = &fr_emulator;
  (void)most_in_flight;
  if (queue != 0)
    return fr_reject(-1, "only queue 0 exists");
  if (!e->bytes)
    return 0;
  memcpy(e->to, e->from, e->bytes);
  /* Completion invalidates whole lines, so the rest of the last one is lost. */
  if (fr_is_in_l2(fr_range_of(e->to, e->bytes)))
    memset(e->to + e->bytes, FR_POISON, fr_whole_lines(e->bytes) - e->bytes);
  e->report.overlapped_transfers += e->is_overlapped;
  e->bytes = 0;
  return 0;
}

static inline void fr_emulator_begin_run(void) {
  struct fr_emulator_state *e = &fr_emulator;
  const size_t settings = offsetof(fr_emulator_report, dma_transfers);
  memset((char *)&e->report + settings, 0, sizeof e->report - settings);
  e->buffer_count = e->has_failed = 0;
  e->last_source = fr_range_of(NULL, 0);
  e->bytes = 0;
  memset(e->l2, FR_POISON, sizeof e->l2);
  memset(e->before, FR_POISON, sizeof e->before);
}

/* Catches what no call showed: a transfer left in flight, and a loop that left its buffers. */
static inline int fr_emulator_end_layer(int status) {
  struct fr_emulator_state *e = &fr_emulator;
  const uint8_t *l2 = tvm_dsp_get_l2_base();
  if (status != FERRULE_OK || e->has_failed)
    return FERRULE_ERROR_KERNEL;
  if (e->bytes)
    return fr_reject(FERRULE_ERROR_KERNEL, "a wait is missing: a transfer outlasts its layer");
  for (int i = 0; i < e->buffer_count; ++i) {
    const long offset = fr_l2_offset(e->buffers[i].begin);
    memcpy(e->before + offset, l2 + offset, e->buffers[i].end - e->buffers[i].begin);
  }
  e->buffer_count = 0;
  e->last_source = fr_range_of(NULL, 0);
  if (memcmp(e->before, l2, FR_L2_BYTES) == 0)
    return FERRULE_OK;
  /* The lost end of a line is padding, and belongs to no buffer. */
  for (long i = 0; i < FR_L2_BYTES; ++i)
    if (e->before[i] != l2[i] && l2[i] != FR_POISON)
      return fr_reject(FERRULE_ERROR_KERNEL,
                       "L2 overrun: byte %ld was written, outside the layer's buffers", i);
  memcpy(e->before, l2, FR_L2_BYTES);
  return FERRULE_OK;
}

#endif
