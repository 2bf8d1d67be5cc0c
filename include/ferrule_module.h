/* The calling convention of cg_main_dsp, the entry point that TI's c7x_compute firmware looks up
 * in a module, on top of a ferrule_model. Only module.c includes this. */
#ifndef FERRULE_MODULE_H
#define FERRULE_MODULE_H

#include "ferrule_entry.h"

#if defined(__TI_COMPILER_VERSION__)
#define FR_EXPORT __declspec(dllexport)
#elif defined(__GNUC__)
#define FR_EXPORT __attribute__((visibility("default")))
#else
#define FR_EXPORT
#endif

enum { FR_TAG_TENSOR = 70, FR_TAG_TUPLE = 71 };
enum { FR_DEVICE_CPU = 1, FR_TUPLE_CAPACITY = 128, FR_WRONG_INPUT_COUNT = -1 };

typedef struct fr_any {
  int32_t tag;
  uint32_t zero;
  union {
    int64_t integer;
    void *object;
  } value;
} fr_any;

typedef struct fr_object {
  int32_t tag;
  int32_t references;
  void (*deleter)(void *);
} fr_object;

/* From `data` to `byte_offset` this is a DLTensor. A caller's tensor may end after that. */
typedef struct fr_tensor_object {
  fr_object header;
  void *data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  int64_t *shape;
  int64_t *strides;
  uint64_t byte_offset;
  int64_t shape_storage[FERRULE_MAX_RANK];
  int64_t strides_storage[FERRULE_MAX_RANK];
  uint32_t flags;
  void *storage;
} fr_tensor_object;

typedef struct fr_tuple_object {
  fr_object header;
  int32_t count;
  int32_t padding;
  fr_any elements[FR_TUPLE_CAPACITY];
} fr_tuple_object;

/* The static storage of one module. None of it needs to start as zero: the loader clears nothing.
 */
typedef struct fr_module_storage {
  ferrule_tensor *inputs;
  ferrule_tensor *outputs;
  fr_tensor_object *results;
  fr_tuple_object *tuple;
  /* The arena and the state, then room for each output and each input, at aligned addresses. */
  unsigned char *memory;
  uint64_t *layer_ticks;
  /* Whether the next call starts from the initial state. */
  int *needs_reset;
} fr_module_storage;

#define FR_ALIGN_UP(bytes)                                                                         \
  (((bytes) + FERRULE_ALIGNMENT - 1) / FERRULE_ALIGNMENT * FERRULE_ALIGNMENT)

/* Returns the first aligned `bytes` at or after *cursor, and moves the cursor past them. */
static inline void *fr_take(unsigned char **cursor, size_t bytes) {
  unsigned char *start = *cursor + (0 - (uintptr_t)*cursor) % FERRULE_ALIGNMENT;
  *cursor = start + bytes;
  return start;
}

/* The firmware validates nothing and aligns nothing. A misaligned input is copied to `spare`. */
static inline int fr_unpack_input(const fr_any *value, const ferrule_tensor_info *info, void *spare,
                                  ferrule_tensor *tensor) {
  const fr_tensor_object *object;
  if (value->tag != FR_TAG_TENSOR)
    return FERRULE_ERROR_DTYPE;
  object = (const fr_tensor_object *)value->value.object;
  if (!object || (object->rank > 0 && !object->shape))
    return FERRULE_ERROR_NULL;
  if (object->lanes != 1)
    return FERRULE_ERROR_DTYPE;
  if (object->rank != info->rank)
    return FERRULE_ERROR_SHAPE;

  tensor->dtype = FERRULE_DTYPE(object->code, object->bits);
  /* TI's clients have no boolean type and send bytes. */
  if (info->dtype == FERRULE_BOOL && tensor->dtype == FERRULE_UINT8)
    tensor->dtype = FERRULE_BOOL;
  tensor->rank = object->rank;
  for (int32_t axis = 0; axis < object->rank; ++axis)
    tensor->shape[axis] = object->shape[axis];
  FR_RETURN_IF_ERROR(fr_check_types(tensor, info, 1));

  tensor->bytes = fr_tensor_bytes(tensor);
  tensor->data = spare;
  if (tensor->bytes == 0)
    return FERRULE_OK;
  if (!fr_is_row_major(tensor->rank, tensor->shape, object->strides))
    return FERRULE_ERROR_SHAPE;
  if (!object->data)
    return FERRULE_ERROR_NULL;
  tensor->data = (unsigned char *)object->data + object->byte_offset;
  if (!fr_is_aligned(tensor->data, fr_element_bytes(tensor->dtype)))
    tensor->data = memcpy(spare, tensor->data, tensor->bytes);
  return FERRULE_OK;
}

static inline fr_any fr_pack_object(fr_object *object, int32_t tag) {
  fr_any value;
  memset(&value, 0, sizeof value);
  object->tag = value.tag = tag;
  object->references = 1;
  object->deleter = NULL;
  value.value.object = object;
  return value;
}

static inline fr_any fr_pack_output(const ferrule_tensor *tensor, fr_tensor_object *object) {
  memset(object, 0, sizeof *object);
  object->data = tensor->data;
  object->device_type = FR_DEVICE_CPU;
  object->rank = tensor->rank;
  object->code = (uint8_t)FERRULE_DTYPE_CODE(tensor->dtype);
  object->bits = (uint8_t)FERRULE_DTYPE_BITS(tensor->dtype);
  object->lanes = 1;
  object->shape = object->shape_storage;
  memcpy(object->shape_storage, tensor->shape, sizeof object->shape_storage);
  return fr_pack_object(&object->header, FR_TAG_TENSOR);
}

/* The outputs live in `storage` until the next call. */
static inline int fr_module_call(const ferrule_model *model, const fr_module_storage *storage,
                                 const fr_any *inputs, int num_inputs, fr_any *output) {
  unsigned char *cursor = storage->memory;
  ferrule_context context;
  if (num_inputs != model->num_inputs)
    return FR_WRONG_INPUT_COUNT;
  if (!output || (num_inputs > 0 && !inputs))
    return FERRULE_ERROR_NULL;
  if (model->num_outputs > FR_TUPLE_CAPACITY)
    return FERRULE_ERROR_COUNT;
  if (model->arena_bytes_for)
    return FERRULE_ERROR_ARENA_SIZE;

  memset(&context, 0, sizeof context);
  context.arena = fr_take(&cursor, model->arena_bytes);
  context.arena_bytes = model->arena_bytes;
  context.state = fr_take(&cursor, model->state_bytes);
  context.state_bytes = model->state_bytes;
  if (model->reset_state && *storage->needs_reset) {
    FR_RETURN_IF_ERROR(model->reset_state(context.state, context.state_bytes));
    *storage->needs_reset = 0;
  }
  context.weights = model->embedded_weights;
  context.weights_bytes = model->weights_bytes;
  context.layer_ticks = storage->layer_ticks;
  for (int32_t i = 0; i < model->num_layers; ++i)
    context.layer_ticks[i] = 0;
  for (int32_t i = 0; i < model->num_outputs; ++i) {
    storage->outputs[i].bytes = model->outputs[i].max_bytes;
    storage->outputs[i].data = fr_take(&cursor, model->outputs[i].max_bytes);
  }
  for (int32_t i = 0; i < model->num_inputs; ++i) {
    void *spare = fr_take(&cursor, model->inputs[i].max_bytes);
    FR_RETURN_IF_ERROR(fr_unpack_input(&inputs[i], &model->inputs[i], spare, &storage->inputs[i]));
  }

  FR_RETURN_IF_ERROR(model->call(&context, storage->inputs, model->num_inputs, storage->outputs,
                                 model->num_outputs));

  for (int32_t i = 0; i < model->num_outputs; ++i)
    storage->tuple->elements[i] = fr_pack_output(&storage->outputs[i], &storage->results[i]);
  storage->tuple->count = model->num_outputs;
  storage->tuple->padding = 0;
  *output = model->num_outputs == 1 ? storage->tuple->elements[0]
                                    : fr_pack_object(&storage->tuple->header, FR_TAG_TUPLE);
  return FERRULE_OK;
}

#endif
