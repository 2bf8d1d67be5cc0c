/* The types that every compiled model shares with its caller. C99 and C++14. */
#ifndef FERRULE_ABI_H
#define FERRULE_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The arena, the weights and the state must start at a multiple of this many bytes. */
#define FERRULE_ALIGNMENT 64

/* Runs iterations [begin, end) of one parallel loop. */
typedef void (*ferrule_task)(const void *arguments, ptrdiff_t begin, ptrdiff_t end);

/* Calls `task` on disjoint ranges that together cover [0, count), in any order and on any threads,
 * and returns when all have finished. */
typedef void (*ferrule_parallel_for)(void *pool, ferrule_task task, const void *arguments,
                                     ptrdiff_t count);

/* Everything a run needs besides its tensors. Runs that overlap in time need an arena each. */
typedef struct ferrule_context {
  void *arena;
  size_t arena_bytes;
  const void *weights; /* the whole of weights.bin */
  size_t weights_bytes;
  ferrule_parallel_for parallel_for; /* NULL runs everything on the calling thread */
  void *pool;                        /* passed to parallel_for */
  uint64_t *layer_ticks; /* with -profile-layers=1: NULL, or one counter per layer to add to */
  void *state;           /* with --state: the block that each run reads and updates */
  size_t state_bytes;
} ferrule_context;

/* What every entry point returns, as an int. */
typedef enum ferrule_status {
  FERRULE_OK = 0,
  FERRULE_ERROR_NULL = 1,
  FERRULE_ERROR_COUNT = 2,
  FERRULE_ERROR_DTYPE = 3,
  FERRULE_ERROR_SHAPE = 4,
  FERRULE_ERROR_BUFFER_SIZE = 5,
  FERRULE_ERROR_ALIGNMENT = 6,
  FERRULE_ERROR_ARENA_SIZE = 7,
  FERRULE_ERROR_WEIGHTS_FORMAT = 8,
  FERRULE_ERROR_WEIGHTS_MISMATCH = 9,
  FERRULE_ERROR_WEIGHTS_DAMAGED = 10,
  FERRULE_ERROR_CPU = 11,
  FERRULE_ERROR_KERNEL = 12,
  FERRULE_ERROR_STATE_FULL = 13
} ferrule_status;

static inline const char *ferrule_status_text(int status) {
  /* Rows of characters, because the C7x loader does not relocate pointers in read-only data. */
  static const char text[][72] = {
      "success",
      "a required pointer is null",
      "wrong number of inputs or outputs",
      "a tensor has the wrong element type",
      "a tensor has a shape that the model was not compiled for",
      "a buffer is too small for its tensor",
      "the arena, the weights or a tensor is misaligned",
      "the arena is too small",
      "the weights are not a weights.bin of a known version",
      "the weights belong to other code",
      "the weights are truncated or damaged",
      "this processor lacks instructions that the model was compiled for",
      "a layer failed: an index in the data may be out of range",
      "the state is full; reset it, or compile with a larger bound",
      "the data needs more room than the run was given"};
  const int count = (int)(sizeof text / sizeof text[0]);
  return status >= FERRULE_OK && status < count ? text[status] : "unknown status";
}

/* An element type: DLPack's type code times 256, plus the width in bits. An element of fewer than
 * eight bits takes the low bits of a byte of its own. */
typedef enum ferrule_dtype {
  FERRULE_INT2 = 0x002,
  FERRULE_INT4 = 0x004,
  FERRULE_INT8 = 0x008,
  FERRULE_INT16 = 0x010,
  FERRULE_INT32 = 0x020,
  FERRULE_INT64 = 0x040,
  FERRULE_UINT2 = 0x102,
  FERRULE_UINT4 = 0x104,
  FERRULE_UINT8 = 0x108,
  FERRULE_UINT16 = 0x110,
  FERRULE_UINT32 = 0x120,
  FERRULE_UINT64 = 0x140,
  FERRULE_FLOAT16 = 0x210,
  FERRULE_FLOAT32 = 0x220,
  FERRULE_FLOAT64 = 0x240,
  FERRULE_BFLOAT16 = 0x410,
  FERRULE_BOOL = 0x608,
  FERRULE_FLOAT8_E4M3FN = 0xa08,
  FERRULE_FLOAT8_E4M3FNUZ = 0xb08,
  FERRULE_FLOAT8_E5M2 = 0xc08,
  FERRULE_FLOAT8_E5M2FNUZ = 0xd08,
  FERRULE_FLOAT8_E8M0FNU = 0xe08,
  FERRULE_FLOAT6_E2M3FN = 0xf06,
  FERRULE_FLOAT6_E3M2FN = 0x1006,
  FERRULE_FLOAT4_E2M1FN = 0x1104
} ferrule_dtype;

#define FERRULE_DTYPE(code, bits) ((int32_t)(code) * 256 + (int32_t)(bits))
#define FERRULE_DTYPE_CODE(dtype) ((dtype) / 256)
#define FERRULE_DTYPE_BITS(dtype) ((dtype) % 256)
#define FERRULE_DTYPE_BYTES(dtype) ((FERRULE_DTYPE_BITS(dtype) + 7) / 8)

/* The highest rank of an input or output. */
#define FERRULE_MAX_RANK 8

/* A dense row-major tensor in the caller's memory, aligned to its element size. */
typedef struct ferrule_tensor {
  void *data;   /* may be NULL if the tensor has no elements; never written if it is an input */
  size_t bytes; /* of the buffer at `data`, which may be larger than the tensor */
  int32_t dtype;
  int32_t rank;
  int64_t shape[FERRULE_MAX_RANK];
} ferrule_tensor;

/* What the model declares about one input or output. A fixed extent has equal bounds. */
typedef struct ferrule_tensor_info {
  uint32_t name; /* offset into ferrule_model.names */
  int32_t dtype;
  int32_t rank;
  int64_t min_shape[FERRULE_MAX_RANK];
  int64_t max_shape[FERRULE_MAX_RANK];
  size_t max_bytes; /* 0 if a dimension with no bound leaves it open */
  float scale;      /* real value = (stored value - zero_point) * scale; 0 if it is not quantised */
  int32_t zero_point;
} ferrule_tensor_info;

/* Version 1 lacks the fields of ferrule_model from `arena_bytes_for` on. No structure here may
 * change again: a program sees whichever output folder's copy of this file it includes first. */
#define FERRULE_ABI_VERSION 2

/* A model described at run time, for callers that are not written for one model.
 * `ferrule_model <prefix>_model(void)` in lib0.h returns it. Its pointers stay valid as long as the
 * code is loaded. That function and `check_cpu` run on any processor of the target's family; call
 * nothing else until `check_cpu` has succeeded. */
typedef struct ferrule_model {
  uint32_t abi_version;
  const char *name;         /* the symbol prefix */
  const char *target;       /* the target string */
  const char *cpu_features; /* what check_cpu asks for, separated by spaces */
  const char *names;        /* NUL-terminated names, back to back */
  int32_t num_inputs;
  int32_t num_outputs;
  const ferrule_tensor_info *inputs;
  const ferrule_tensor_info *outputs;
  int32_t num_layers;          /* counters in layer_ticks: 0 without -profile-layers=1 */
  const uint32_t *layer_names; /* offsets into `names` */
  size_t arena_bytes;
  size_t weights_bytes;         /* the size of weights.bin */
  const void *embedded_weights; /* NULL unless the weights are linked in */

  int (*check_cpu)(void);

  /* Reads all of the weights: call it once, after loading them. A run checks only their header. */
  int (*check_weights)(const void *weights, size_t bytes);

  /* Checks the inputs' types and shapes, and sets each output's `dtype`, `rank` and `shape`, and
   * its `bytes` to what it needs. It uses no `data`. An extent that the data decides gets its
   * bound here, and its value from `call`. */
  int (*infer_shapes)(const ferrule_tensor *inputs, int32_t num_inputs, ferrule_tensor *outputs,
                      int32_t num_outputs);

  /* Runs the model. The caller sets each output's `data` and `bytes`; the call sets the rest.
   * Outputs must not overlap each other, the inputs or the arena. */
  int (*call)(const ferrule_context *context, const ferrule_tensor *inputs, int32_t num_inputs,
              ferrule_tensor *outputs, int32_t num_outputs);

  /* NULL unless a dimension has no bound. Then `arena_bytes` is 0, and this gives the arena's size
   * for inputs that `infer_shapes` has accepted. */
  size_t (*arena_bytes_for)(const ferrule_tensor *inputs);

  /* The tensors of the state block, in order, each at the next multiple of FERRULE_ALIGNMENT. */
  int32_t num_states;
  const ferrule_tensor_info *states;
  size_t state_bytes;
  /* Call it before the first run on a block. NULL if the model has no state. */
  int (*reset_state)(void *state, size_t bytes);
} ferrule_model;

/* lib0.out exports a function of this type and name, which returns its model with
 * `embedded_weights` set. Unlike cg_main_dsp, that model does not use the static arena. */
typedef ferrule_model (*ferrule_module_function)(void);
#define FERRULE_MODULE_SYMBOL "ferrule_module"

#ifdef __cplusplus
}
#endif

#endif

/* This part has a guard of its own, since a copy of the file that lacks it may have come first. */
#ifndef FERRULE_ABI_PLANNER
#define FERRULE_ABI_PLANNER

#ifdef __cplusplus
extern "C" {
#endif

/* One more ferrule_status. */
#define FERRULE_ERROR_ROOM 14

/* What a status does not say. A room is the most that a run allows a size which the model computes
 * from its data, and which has no bound; the arena and the outputs are sized for it. */
typedef struct ferrule_report {
  const char *unmet; /* with FERRULE_ERROR_SHAPE: the broken condition as a sentence, or NULL */
  int32_t room;      /* with FERRULE_ERROR_ROOM: which of the rooms was too small, */
  ptrdiff_t needed;  /* the size that did not fit, */
  ptrdiff_t advised; /* and a room to run with again, which allows for a size that keeps growing */
} ferrule_report;

/* `plan` is a model's `infer_shapes` that also gives the arena's size, and `call` is its `call`.
 * They take `num_rooms` rooms, where NULL or 0 stands for the least, and fill in a report. */
typedef struct ferrule_planner {
  int32_t num_rooms;
  int (*plan)(const ferrule_tensor *inputs, int32_t num_inputs, ferrule_tensor *outputs,
              int32_t num_outputs, const ptrdiff_t *rooms, ferrule_report *report,
              size_t *arena_bytes);
  int (*call)(const ferrule_context *context, const ferrule_tensor *inputs, int32_t num_inputs,
              ferrule_tensor *outputs, int32_t num_outputs, const ptrdiff_t *rooms,
              ferrule_report *report);
} ferrule_planner;

/* As both counts, it makes `infer_shapes` write a ferrule_planner to the `data` of `outputs`. A
 * model that has none refuses it, as it does any wrong count. */
#define FERRULE_ASK_FOR_PLANNER (-1)

/* All zeros if the model has no dimension and no condition, or is from before there were rooms. */
static inline ferrule_planner ferrule_planner_of(const ferrule_model *model) {
  ferrule_planner planner = {0, NULL, NULL};
  ferrule_tensor request = {NULL, sizeof planner, 0, 0, {0}};
  request.data = &planner;
  (void)model->infer_shapes(&request, FERRULE_ASK_FOR_PLANNER, &request, FERRULE_ASK_FOR_PLANNER);
  return planner;
}

#ifdef __cplusplus
}
#endif

#endif
