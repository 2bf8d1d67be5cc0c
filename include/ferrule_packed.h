/* The packed calling convention of TVM FFI, for -packed-api=1. The library's functions are weak
 * symbols, so the code also links and loads without it; a packed call then fails. */
#ifndef FERRULE_PACKED_H
#define FERRULE_PACKED_H

#include "ferrule_entry.h"

#include <stdio.h>
#include <stdlib.h>

typedef void *fr_handle;

enum { FR_PACKED_FLOAT = 3, FR_PACKED_TENSOR_POINTER = 7 };
enum { FR_PACKED_FIRST_OBJECT = 64, FR_PACKED_TENSOR_OBJECT = 70 };
enum { FR_PACKED_OBJECT_HEADER_BYTES = 24, FR_DLPACK_CPU = 1 };

typedef struct fr_packed_value {
  int32_t type_index;
  uint32_t padding;
  union {
    int64_t integer;
    double real;
    void *pointer;
  } as;
} fr_packed_value;

typedef struct fr_dl_tensor {
  void *data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} fr_dl_tensor;

typedef struct fr_dl_managed_tensor {
  fr_dl_tensor tensor;
  void *manager;
  void (*deleter)(void *self);
} fr_dl_managed_tensor;

typedef struct fr_packed_text {
  const char *data;
  size_t size;
} fr_packed_text;

/* glibc defines the usual spelling, __attribute__, away for compilers other than GCC and Clang. */
#define FR_WEAK __attribute((weak))
int TVMFFIFunctionGetGlobal(const fr_packed_text *name, void **function) FR_WEAK;
int TVMFFIFunctionCall(void *function, fr_packed_value *values, int32_t count,
                       fr_packed_value *result) FR_WEAK;
int TVMFFITensorFromDLPack(fr_dl_managed_tensor *from, int32_t alignment, int32_t must_be_dense,
                           void **object) FR_WEAK;
int TVMFFIObjectDecRef(void *object) FR_WEAK;
void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int32_t count) FR_WEAK;

/* Leaves an error for the caller of the packed function to find. */
static inline int fr_raise(const char *kind, const char *message, const char *more) {
  const char *parts[2];
  parts[0] = message;
  parts[1] = more;
  if (TVMFFIErrorSetRaisedFromCStrParts)
    TVMFFIErrorSetRaisedFromCStrParts(kind, parts, 2);
  return FERRULE_ERROR_KERNEL;
}

static inline int fr_raise_with(const char *kind, const char *message, long long got) {
  char more[32];
  snprintf(more, sizeof more, ", not %lld", got);
  return fr_raise(kind, message, more);
}

#define FR_VALUE(values, index) (((fr_packed_value *)(values))[index])
#define FR_TENSOR(tensor) (*(const fr_dl_tensor *)(tensor))

#define fr_set_type_index(values, index, x) (FR_VALUE(values, index).type_index = (x))
#define fr_set_padding(values, index, x) (FR_VALUE(values, index).padding = (x))
#define fr_set_integer(values, index, x) (FR_VALUE(values, index).as.integer = (x))
#define fr_set_real(values, index, x) (FR_VALUE(values, index).as.real = (x))
#define fr_set_tensor(values, index, x) (FR_VALUE(values, index).as.pointer = (x))

#define fr_get_type_index(values, index) FR_VALUE(values, index).type_index
#define fr_get_padding(values, index) FR_VALUE(values, index).padding
#define fr_get_integer(values, index) FR_VALUE(values, index).as.integer
#define fr_get_rank(tensor) FR_TENSOR(tensor).rank
#define fr_get_device(tensor) FR_TENSOR(tensor).device_type
#define fr_get_extent(tensor, axis) FR_TENSOR(tensor).shape[axis]
#define fr_get_data(tensor)                                                                        \
  ((void *)((uintptr_t)FR_TENSOR(tensor).data + FR_TENSOR(tensor).byte_offset))

static inline double fr_get_real(fr_handle values, int index) {
  const fr_packed_value value = FR_VALUE(values, index);
  return value.type_index == FR_PACKED_FLOAT ? value.as.real : (double)value.as.integer;
}

static inline int fr_get_is_tensor(fr_handle values, int index) {
  const fr_packed_value value = FR_VALUE(values, index);
  return (value.type_index == FR_PACKED_TENSOR_OBJECT ||
          value.type_index == FR_PACKED_TENSOR_POINTER) &&
         value.as.pointer;
}

static inline fr_handle fr_get_tensor(fr_handle values, int index) {
  const fr_packed_value value = FR_VALUE(values, index);
  return (char *)value.as.pointer +
         (value.type_index == FR_PACKED_TENSOR_OBJECT ? FR_PACKED_OBJECT_HEADER_BYTES : 0);
}

/* A ferrule_dtype, or -1 for a vector type. */
static inline int32_t fr_get_dtype(fr_handle handle) {
  const fr_dl_tensor tensor = FR_TENSOR(handle);
  return tensor.lanes == 1 ? FERRULE_DTYPE(tensor.code, tensor.bits) : -1;
}

static inline int fr_is_empty(const fr_dl_tensor *tensor) {
  for (int32_t axis = 0; axis < tensor->rank; ++axis)
    if (tensor->shape[axis] == 0)
      return 1;
  return 0;
}

static inline int fr_get_is_dense(fr_handle handle) {
  const fr_dl_tensor *tensor = &FR_TENSOR(handle);
  return fr_is_empty(tensor) || fr_is_row_major(tensor->rank, tensor->shape, tensor->strides);
}

static inline int fr_get_has_data(fr_handle handle) {
  const fr_dl_tensor *tensor = &FR_TENSOR(handle);
  return fr_is_empty(tensor) ||
         (tensor->data && fr_is_aligned(fr_get_data(handle), (tensor->bits + 7U) / 8));
}

/* `geometry` holds the sizes and then the strides. */
static inline fr_dl_tensor fr_describe_buffer(const void *data, int32_t dtype, int32_t rank,
                                              int64_t *geometry) {
  fr_dl_tensor tensor;
  memset(&tensor, 0, sizeof tensor);
  tensor.data = (void *)data;
  tensor.device_type = FR_DLPACK_CPU;
  tensor.rank = rank;
  tensor.code = (uint8_t)FERRULE_DTYPE_CODE(dtype);
  tensor.bits = (uint8_t)FERRULE_DTYPE_BITS(dtype);
  tensor.lanes = 1;
  tensor.shape = geometry;
  tensor.strides = geometry + rank;
  return tensor;
}

/* A Python function cannot hand a bare DLTensor to NumPy or PyTorch, so it is given an object. The
 * object does not own the elements. Returns whether that worked. */
static inline int fr_make_tensor_object(fr_packed_value *value) {
  const fr_dl_tensor *from = (const fr_dl_tensor *)value->as.pointer;
  const size_t bytes = (size_t)from->rank * sizeof(int64_t);
  fr_dl_managed_tensor *copy = (fr_dl_managed_tensor *)malloc(sizeof *copy + 2 * bytes);
  if (!copy) {
    fr_raise("MemoryError", "there is no memory for a tensor's description", "");
    return 0;
  }
  copy->tensor = *from;
  copy->tensor.shape = (int64_t *)memcpy(copy + 1, from->shape, bytes);
  copy->tensor.strides = (int64_t *)memcpy(copy->tensor.shape + from->rank, from->strides, bytes);
  copy->manager = NULL;
  copy->deleter = free;
  if (TVMFFITensorFromDLPack(copy, 0, 0, &value->as.pointer) != 0) {
    free(copy);
    return 0;
  }
  value->type_index = FR_PACKED_TENSOR_OBJECT;
  return 1;
}

/* The result follows the arguments. An object that is returned is released at once. */
static inline int fr_call_packed(const char *name, fr_handle values, int32_t count) {
  fr_packed_value *result = &FR_VALUE(values, count);
  fr_packed_text text;
  void *function = NULL;
  int failed = 0;
  text.data = name;
  text.size = strlen(name);
  if (!TVMFFIFunctionGetGlobal || TVMFFIFunctionGetGlobal(&text, &function) != 0)
    return FERRULE_ERROR_KERNEL;
  if (!function)
    return fr_raise("ValueError", "no packed function is registered as ", name);
  for (int32_t i = 0; i < count && !failed; ++i)
    if (FR_VALUE(values, i).type_index == FR_PACKED_TENSOR_POINTER)
      failed = !fr_make_tensor_object(&FR_VALUE(values, i));
  failed = failed || TVMFFIFunctionCall(function, (fr_packed_value *)values, count, result) != 0;
  for (int32_t i = 0; i < count; ++i)
    if (FR_VALUE(values, i).type_index == FR_PACKED_TENSOR_OBJECT)
      TVMFFIObjectDecRef(FR_VALUE(values, i).as.pointer);
  TVMFFIObjectDecRef(function);
  if (!failed && result->type_index >= FR_PACKED_FIRST_OBJECT)
    TVMFFIObjectDecRef(result->as.pointer);
  return failed ? FERRULE_ERROR_KERNEL : FERRULE_OK;
}

typedef int fr_packed_main(const ferrule_context *context, fr_handle self, fr_handle values,
                           int32_t count, fr_handle result);

/* Each call has an arena of its own, so calls may overlap. Returns 0, or -1 with an error raised.
 */
static inline int fr_run_packed(const ferrule_model *model, fr_packed_main *run, fr_handle values,
                                int32_t count, fr_handle result) {
  ferrule_context context;
  char *memory = (char *)malloc(model->arena_bytes + FERRULE_ALIGNMENT);
  int status;
  memset(&context, 0, sizeof context);
  context.weights = model->embedded_weights;
  context.weights_bytes = model->weights_bytes;
  context.arena_bytes = model->arena_bytes;
  if (memory) {
    context.arena = memory + (0 - (uintptr_t)memory) % FERRULE_ALIGNMENT;
    status = run(&context, NULL, values, count, result);
  } else {
    status = fr_raise("MemoryError", "there is no memory for the arena of ", model->name);
  }
  free(memory);
  return status == FERRULE_OK ? 0 : -1;
}

#endif
