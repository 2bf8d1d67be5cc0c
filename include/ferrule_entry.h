/* The checks that a model's entry points make before they trust their arguments. */
#ifndef FERRULE_ENTRY_H
#define FERRULE_ENTRY_H

#include "ferrule_abi.h"

#include <string.h>

#define FR_RETURN_IF_ERROR(call)                                                                   \
  do {                                                                                             \
    const int fr_status = (call);                                                                  \
    if (fr_status != FERRULE_OK)                                                                   \
      return fr_status;                                                                            \
  } while (0)

#define FR_WEIGHTS_MAGIC UINT64_C(0x57454c5552524546) /* "FERRULEW" */
#define FR_WEIGHTS_VERSION 1

/* The first FERRULE_ALIGNMENT bytes of weights.bin. The whole file is little-endian, and its size
 * is a multiple of FERRULE_ALIGNMENT. */
typedef struct fr_weights_header {
  uint64_t magic;
  uint64_t version;
  uint64_t bytes;       /* of the whole file */
  uint64_t checksum;    /* fr_checksum of all that follows the header */
  uint64_t fingerprint; /* a hash of the checksum and of the code that these weights belong to */
  uint64_t reserved[3];
} fr_weights_header;

static inline uint64_t fr_fnv_step(uint64_t hash, uint64_t word) {
  return (hash ^ word) * UINT64_C(0x100000001b3);
}

/* FNV-1a over 32-bit words that are dealt to four hashes in turn, and then over those hashes. One
 * hash alone would wait on each multiplication. `bytes` is a multiple of 16. */
static inline uint64_t fr_checksum(const unsigned char *data, size_t bytes) {
  const uint64_t basis = UINT64_C(0xcbf29ce484222325);
  uint64_t a = basis, b = basis, c = basis, d = basis;
  uint32_t words[4];
  for (size_t offset = 0; offset < bytes; offset += sizeof words) {
    memcpy(words, data + offset, sizeof words);
    a = fr_fnv_step(a, words[0]);
    b = fr_fnv_step(b, words[1]);
    c = fr_fnv_step(c, words[2]);
    d = fr_fnv_step(d, words[3]);
  }
  return fr_fnv_step(fr_fnv_step(fr_fnv_step(fr_fnv_step(basis, a), b), c), d);
}

static inline int fr_is_aligned(const void *pointer, size_t alignment) {
  return (uintptr_t)pointer % alignment == 0;
}

static inline int fr_check_weights_header(const void *weights, size_t bytes, size_t expected_bytes,
                                          uint64_t fingerprint) {
  fr_weights_header header;
  if (!weights)
    return FERRULE_ERROR_NULL;
  if (bytes < sizeof header)
    return FERRULE_ERROR_WEIGHTS_FORMAT;
  memcpy(&header, weights, sizeof header);
  if (header.magic != FR_WEIGHTS_MAGIC || header.version != FR_WEIGHTS_VERSION)
    return FERRULE_ERROR_WEIGHTS_FORMAT;
  if (header.fingerprint != fingerprint)
    return FERRULE_ERROR_WEIGHTS_MISMATCH;
  /* A longer buffer is fine: a flash partition is rarely the exact size of its content. */
  if (header.bytes != expected_bytes || bytes < expected_bytes)
    return FERRULE_ERROR_WEIGHTS_DAMAGED;
  return fr_is_aligned(weights, FERRULE_ALIGNMENT) ? FERRULE_OK : FERRULE_ERROR_ALIGNMENT;
}

static inline int fr_check_weights(const void *weights, size_t bytes, size_t expected_bytes,
                                   uint64_t fingerprint) {
  fr_weights_header header;
  FR_RETURN_IF_ERROR(fr_check_weights_header(weights, bytes, expected_bytes, fingerprint));
  memcpy(&header, weights, sizeof header);
  if (header.checksum !=
      fr_checksum((const unsigned char *)weights + sizeof header, expected_bytes - sizeof header))
    return FERRULE_ERROR_WEIGHTS_DAMAGED;
  return FERRULE_OK;
}

static inline int fr_check_arena(const ferrule_context *context, size_t bytes) {
  if (!context || (bytes != 0 && !context->arena))
    return FERRULE_ERROR_NULL;
  if (context->arena_bytes < bytes)
    return FERRULE_ERROR_ARENA_SIZE;
  if (bytes != 0 && !fr_is_aligned(context->arena, FERRULE_ALIGNMENT))
    return FERRULE_ERROR_ALIGNMENT;
  return FERRULE_OK;
}

static inline int fr_check_state(const void *state, size_t bytes, size_t needed) {
  if (!state)
    return FERRULE_ERROR_NULL;
  if (bytes < needed)
    return FERRULE_ERROR_BUFFER_SIZE;
  return fr_is_aligned(state, FERRULE_ALIGNMENT) ? FERRULE_OK : FERRULE_ERROR_ALIGNMENT;
}

static inline size_t fr_element_bytes(int32_t dtype) { return (size_t)FERRULE_DTYPE_BYTES(dtype); }
/* The state at `offset` counts the rows of states that grow. */
static inline int fr_check_rows(const void *state, size_t offset, int64_t most) {
  int64_t rows;
  memcpy(&rows, (const char *)state + offset, sizeof rows);
  return rows >= 0 && rows <= most ? FERRULE_OK : FERRULE_ERROR_STATE_FULL;
}

/* The bytes of a tensor whose shape is known to be within the model's bounds. */
static inline size_t fr_tensor_bytes(const ferrule_tensor *tensor) {
  size_t bytes = fr_element_bytes(tensor->dtype);
  for (int32_t axis = 0; axis < tensor->rank; ++axis)
    bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

/* As in DLPack, no strides at all mean that it is. */
static inline int fr_is_row_major(int32_t rank, const int64_t *shape, const int64_t *strides) {
  int64_t expected = 1;
  for (int32_t axis = rank; strides && axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected)
      return 0;
    expected *= shape[axis];
  }
  return 1;
}

static inline int fr_check_count(const ferrule_tensor *tensors, int32_t count, int32_t expected) {
  if (count != expected)
    return FERRULE_ERROR_COUNT;
  return count == 0 || tensors ? FERRULE_OK : FERRULE_ERROR_NULL;
}

static inline int fr_check_types(const ferrule_tensor *tensors, const ferrule_tensor_info *infos,
                                 int32_t count) {
  for (int32_t i = 0; i < count; ++i) {
    if (tensors[i].dtype != infos[i].dtype)
      return FERRULE_ERROR_DTYPE;
    if (tensors[i].rank != infos[i].rank)
      return FERRULE_ERROR_SHAPE;
    for (int32_t axis = 0; axis < infos[i].rank; ++axis) {
      const int64_t extent = tensors[i].shape[axis];
      if (extent < infos[i].min_shape[axis] || extent > infos[i].max_shape[axis])
        return FERRULE_ERROR_SHAPE;
    }
  }
  return FERRULE_OK;
}

static inline int fr_have_types(const ferrule_tensor *tensors, const ferrule_tensor_info *infos,
                                int32_t count) {
  for (int32_t i = 0; i < count; ++i)
    if (tensors[i].dtype != infos[i].dtype || tensors[i].rank != infos[i].rank)
      return 0;
  return 1;
}

static inline int fr_begin_report(ferrule_report *report) {
  if (!report)
    return FERRULE_ERROR_NULL;
  memset(report, 0, sizeof *report);
  return FERRULE_OK;
}

/* `condition` is NULL if all are met. */
static inline int fr_report_unmet(ferrule_report *report, const char *condition) {
  report->unmet = condition;
  return condition ? FERRULE_ERROR_SHAPE : FERRULE_OK;
}

/* Doubling keeps the runs that fail, together, shorter than the one that succeeds. */
static inline int fr_report_room(ferrule_report *report, int32_t room, int64_t needed,
                                 ptrdiff_t given, ptrdiff_t most) {
  const ptrdiff_t doubled = given < most / 2 ? 2 * given : most;
  report->room = room;
  report->needed = (ptrdiff_t)needed;
  report->advised = report->needed > doubled ? report->needed : doubled;
  return FERRULE_ERROR_ROOM;
}

static inline ptrdiff_t fr_room(const ptrdiff_t *rooms, int32_t room, ptrdiff_t least) {
  return rooms && rooms[room] > least ? rooms[room] : least;
}

static inline int fr_check_buffers(const ferrule_tensor *tensors, int32_t count) {
  for (int32_t i = 0; i < count; ++i) {
    const size_t bytes = fr_tensor_bytes(&tensors[i]);
    if (bytes == 0)
      continue;
    if (!tensors[i].data)
      return FERRULE_ERROR_NULL;
    if (tensors[i].bytes < bytes)
      return FERRULE_ERROR_BUFFER_SIZE;
    if (!fr_is_aligned(tensors[i].data, fr_element_bytes(tensors[i].dtype)))
      return FERRULE_ERROR_ALIGNMENT;
  }
  return FERRULE_OK;
}

/* Gives each tensor its declared type and its largest shape. */
static inline void fr_describe(ferrule_tensor *tensors, const ferrule_tensor_info *infos,
                               int32_t count) {
  for (int32_t i = 0; i < count; ++i) {
    tensors[i].dtype = infos[i].dtype;
    tensors[i].rank = infos[i].rank;
    memcpy(tensors[i].shape, infos[i].max_shape, sizeof tensors[i].shape);
  }
}

static inline void fr_set_bytes(ferrule_tensor *tensors, int32_t count) {
  for (int32_t i = 0; i < count; ++i)
    tensors[i].bytes = fr_tensor_bytes(&tensors[i]);
}

static inline ptrdiff_t fr_shape_max(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

/* Division by a positive number as shape expressions define it; C's own rounds toward zero. */
static inline ptrdiff_t fr_shape_mod(ptrdiff_t a, ptrdiff_t b) { return (a % b + b) % b; }

static inline ptrdiff_t fr_shape_floordiv(ptrdiff_t a, ptrdiff_t b) {
  return (a - fr_shape_mod(a, b)) / b;
}

static inline ptrdiff_t fr_shape_ceildiv(ptrdiff_t a, ptrdiff_t b) {
  return -fr_shape_floordiv(-a, b);
}

#endif
