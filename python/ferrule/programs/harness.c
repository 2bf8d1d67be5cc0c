/* Runs a compiled model as a program of its own, for emulators and sanitizers.
 *
 * Build it with -DMODEL=<prefix>_model. It reads weights.bin and inputs.bin from the working
 * directory and writes outputs.bin. A tensor in those files is a `record`, then its data.
 * inputs.bin holds the number of runs, the state block and the inputs of each run; outputs.bin
 * holds the tensors of each run and the state block. Before anything can fail, it writes what the
 * model declares about itself to declaration.json. With -DFERRULE_TICKS=board_ticks it also times
 * the last run, in ticks.bin.
 *
 * Every buffer has its exact size and starts out poisoned, so that a model which strays, or reads
 * what it has not written, is found out. The exit status is the model's, or HARNESS_FAILURE. */
#include "declaration.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__) || defined(HARNESS_ADDRESS_SANITIZER)
#include <sanitizer/asan_interface.h>
#define FORBID(start, bytes) __asan_poison_memory_region(start, bytes)
#else
#define FORBID(start, bytes) ((void)0)
#endif

/* All ones is a NaN in every floating-point type. */
enum { POISON = 0xff, HARNESS_FAILURE = 100 };

typedef struct record {
  int64_t dtype, rank, bytes, shape[FERRULE_MAX_RANK];
} record;

ferrule_model MODEL(void);

static void require(int condition, const char *problem) {
  if (!condition) {
    fprintf(stderr, "%s\n", problem);
    exit(HARNESS_FAILURE);
  }
}

/* The condition that the last call found broken, if the model says. */
static const char *unmet;

static void check(int status) {
  if (status != FERRULE_OK) {
    fprintf(stderr, "%s%s%s\n", ferrule_status_text(status), unmet ? ": " : "", unmet ? unmet : "");
    exit(status);
  }
}

/* The block starts at an odd multiple of `alignment`: it is aligned to that and no better. */
static void *allocate(size_t bytes, size_t alignment) {
  const size_t slack = 2 * alignment;
  unsigned char *block = malloc(bytes + slack);
  size_t offset;
  require(block != NULL, "out of memory");
  memset(block, POISON, bytes + slack);
  offset = (alignment - (uintptr_t)block) % slack;
  FORBID(block, offset);
  FORBID(block + offset + bytes, slack - offset);
  return block + offset;
}

static void *allocate_data(const ferrule_tensor *tensor) {
  return allocate(tensor->bytes, (size_t)FERRULE_DTYPE_BYTES(tensor->dtype));
}

static FILE *open_file(const char *name, const char *mode) {
  FILE *file = fopen(name, mode);
  require(file != NULL, name);
  return file;
}

static void read_weights(const ferrule_model *model, ferrule_context *context) {
  context->weights = model->embedded_weights;
  context->weights_bytes = model->weights_bytes;
  if (!context->weights) {
    FILE *file = open_file("weights.bin", "rb");
    void *weights = allocate(model->weights_bytes, FERRULE_ALIGNMENT);
    context->weights = weights;
    context->weights_bytes = fread(weights, 1, model->weights_bytes, file);
    fclose(file);
  }
}

static void read_inputs(FILE *file, ferrule_tensor *tensors, int32_t count) {
  for (ferrule_tensor *tensor = tensors; tensor != tensors + count; ++tensor) {
    record header;
    require(fread(&header, sizeof header, 1, file) == 1, "inputs.bin is short");
    tensor->dtype = (int32_t)header.dtype;
    tensor->rank = (int32_t)header.rank;
    tensor->bytes = (size_t)header.bytes;
    memcpy(tensor->shape, header.shape, sizeof header.shape);
    tensor->data = allocate_data(tensor);
    require(fread(tensor->data, 1, tensor->bytes, file) == tensor->bytes, "inputs.bin is short");
  }
}

static void write_tensors(FILE *file, const ferrule_tensor *tensors, int32_t count) {
  for (const ferrule_tensor *tensor = tensors; tensor != tensors + count; ++tensor) {
    record header;
    header.dtype = tensor->dtype;
    header.rank = tensor->rank;
    header.bytes = (int64_t)tensor->bytes;
    memcpy(header.shape, tensor->shape, sizeof header.shape);
    fwrite(&header, sizeof header, 1, file);
    fwrite(tensor->data, 1, tensor->bytes, file);
  }
}

#ifdef FERRULE_TICKS
uint32_t board_ticks(void);
void board_spin(void);

/* Writes the ticks of a loop of known length, of the whole run, and of each layer. */
static int call(const ferrule_model *model, ferrule_context *context, ferrule_tensor *inputs) {
  const size_t count = 2 + (size_t)model->num_layers;
  uint64_t *ticks = calloc(count, sizeof *ticks);
  FILE *file = open_file("ticks.bin", "wb");
  uint32_t start = board_ticks();
  int status;
  require(ticks != NULL, "out of memory");
  board_spin();
  ticks[0] = board_ticks() - start;
  context->layer_ticks = ticks + 2;
  start = board_ticks();
  status = model->call(context, inputs, model->num_inputs, inputs + model->num_inputs,
                       model->num_outputs);
  ticks[1] = board_ticks() - start;
  fwrite(ticks, sizeof *ticks, count, file);
  fclose(file);
  free(ticks);
  return status;
}
#else
static int call(const ferrule_model *model, ferrule_context *context, ferrule_tensor *inputs) {
  return model->call(context, inputs, model->num_inputs, inputs + model->num_inputs,
                     model->num_outputs);
}
#endif

static void allocate_outputs(const ferrule_model *model, ferrule_tensor *outputs) {
  for (int32_t i = 0; i < model->num_outputs; ++i)
    outputs[i].data = allocate_data(&outputs[i]);
}

/* Finds the rooms that these inputs need, and runs. Returns 0 for a model that has no report, as
 * do those in a folder with an earlier ferrule_abi.h. */
static int run_reporting(const ferrule_model *model, ferrule_context *context,
                         ferrule_tensor *inputs) {
#if defined(FERRULE_ABI_PLANNER) && !defined(FERRULE_TICKS)
  ferrule_tensor *outputs = inputs + model->num_inputs;
  const ferrule_planner planner = ferrule_planner_of(model);
  ferrule_report report;
  ptrdiff_t *rooms;
  size_t arena_bytes;
  int status = FERRULE_ERROR_ROOM;
  if (!planner.plan)
    return 0;
  rooms = calloc((size_t)planner.num_rooms + 1, sizeof *rooms);
  require(rooms != NULL, "out of memory");
  while (status == FERRULE_ERROR_ROOM) {
    status = planner.plan(inputs, model->num_inputs, outputs, model->num_outputs, rooms, &report,
                          &arena_bytes);
    if (status != FERRULE_OK)
      break;
    allocate_outputs(model, outputs);
    if (model->arena_bytes_for) {
      context->arena_bytes = arena_bytes;
      context->arena = allocate(arena_bytes, FERRULE_ALIGNMENT);
    }
    memset(context->arena, POISON, context->arena_bytes);
    status = planner.call(context, inputs, model->num_inputs, outputs, model->num_outputs, rooms,
                          &report);
    if (status == FERRULE_ERROR_ROOM)
      rooms[report.room] = report.advised;
  }
  free(rooms);
  unmet = report.unmet;
  check(status);
  return 1;
#else
  (void)model, (void)context, (void)inputs;
  return 0;
#endif
}

static void run(const ferrule_model *model, ferrule_context *context, FILE *from, FILE *to) {
  const int32_t count = model->num_inputs + model->num_outputs;
  ferrule_tensor *inputs = allocate((size_t)count * sizeof *inputs, 8);
  ferrule_tensor *outputs = inputs + model->num_inputs;
  read_inputs(from, inputs, model->num_inputs);
  if (!run_reporting(model, context, inputs)) {
    check(model->infer_shapes(inputs, model->num_inputs, outputs, model->num_outputs));
    allocate_outputs(model, outputs);
    if (model->arena_bytes_for) {
      context->arena_bytes = model->arena_bytes_for(inputs);
      context->arena = allocate(context->arena_bytes, FERRULE_ALIGNMENT);
    }
    memset(context->arena, POISON, context->arena_bytes);
    check(call(model, context, inputs));
  }
  /* The inputs go back too, so that the caller can see that they were not written. */
  write_tensors(to, inputs, count);
}

static void write_declaration(const ferrule_model *model) {
  FILE *file = open_file("declaration.json", "wb");
  fr_print_declaration(file, model);
  require(!ferror(file) && fclose(file) == 0, "cannot write declaration.json");
}

int main(void) {
  const ferrule_model model = MODEL();
  ferrule_context context;
  int64_t runs;
  FILE *from = open_file("inputs.bin", "rb"), *to = open_file("outputs.bin", "wb");
  write_declaration(&model);
  check(model.check_cpu());

  memset(&context, 0, sizeof context);
  context.state = allocate(model.state_bytes, FERRULE_ALIGNMENT);
  context.state_bytes = model.state_bytes;
  read_weights(&model, &context);
  check(model.check_weights(context.weights, context.weights_bytes));

  require(fread(&runs, sizeof runs, 1, from) == 1 &&
              fread(context.state, 1, model.state_bytes, from) == model.state_bytes,
          "inputs.bin is short");
  context.arena_bytes = runs > 0 ? model.arena_bytes : 0;
  context.arena = allocate(context.arena_bytes, FERRULE_ALIGNMENT);
  while (runs-- > 0)
    run(&model, &context, from, to);
  fwrite(context.state, 1, model.state_bytes, to);
  fclose(from);
  require(!ferror(to) && fclose(to) == 0, "cannot write outputs.bin");
  return 0;
}
