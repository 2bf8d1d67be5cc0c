/* A module that does what the first word of its first input says. services.py has the same list. */
#include "ferrule_module.h"

#include <stdio.h>
#include <stdlib.h>

enum {
  ECHO,
  CRASH,
  HANG,
  ABORT,
  RECURSE,
  RETURN,
  PRINT,
  ALLOCATE,
  OUTPUTS,
  BYTES,
  CONSTANT,
  COUNT,
  ADDRESS,
  RANK,
  WRITE_CODE,
  MULTIPLY,
  COPY_THROUGH_L2,
  CHURN
};

void *TVMBackendAllocWorkspace(int, int, uint64_t, int, int);
void *tvm_dsp_alloc(size_t, size_t, int);
void tvm_dsp_free(void *);
uint8_t *tvm_dsp_get_l2_base(void);
int tvm_dsp_dma_copy(int, void *, const void *, int, int);
int tvm_dsp_dma_wait(int, int);
/* Only the Linux platform has it. */
__attribute__((weak)) int32_t mmalib_matmul_bias_i8(void *, void *, void *, void *, void *, void *,
                                                    int32_t, int32_t, int32_t);

static fr_tensor_object results[FR_TUPLE_CAPACITY];
static fr_tuple_object tuple;
static int64_t words[FR_TUPLE_CAPACITY];

/* Between them these need each kind of relocation. */
int64_t calls = 100;
int64_t *volatile calls_pointer = &calls;
static int64_t constructed, *volatile constructed_pointer = &constructed;
__thread int64_t thread_calls = 200;

__attribute__((constructor)) static void construct(void) {
  *constructed_pointer = 7;
#ifdef CRASHING_CONSTRUCTOR
  *(volatile char *)malloc(1000) = *(volatile char *)8;
#endif
}

#ifdef CLEANUP
void tidl_bridge_cleanup(void) { CLEANUP; }
#endif
#ifdef PROFILE
void TVMPrintLayerProfile(void) { printf("profile %d\n", (int)calls); }
#endif
#ifdef DATA_BYTES
char data[DATA_BYTES];
#endif
#ifdef MISSING
void missing_function(void);
void (*missing_pointer)(void) = missing_function;
#endif
#ifdef INDIRECT
static void (*choose(void))(void) { return construct; }
static void chosen(void) __attribute__((ifunc("choose")));
void call_chosen(void) { chosen(); }
#endif
#ifdef WEIGHTS
const struct __attribute__((packed)) {
  uint64_t count;
  int32_t tag;
  int64_t value;
} _binary_weights_bin_start = {1, 1, WEIGHTS};
const uint32_t _binary_weights_bin_size = 20;
#endif

static fr_any vector(int index, void *data, int64_t length, int32_t dtype, int32_t rank) {
  const ferrule_tensor tensor = {data, 0, dtype, rank, {length, 1, 1, 1, 1, 1, 1, 1}};
  return fr_pack_output(&tensor, &results[index]);
}

static fr_any tuple_of(int count) {
  tuple.count = count;
  return fr_pack_object(&tuple.header, FR_TAG_TUPLE);
}

static int recurse(volatile const char *outer) {
  volatile char frame[1024] = {*outer};
  return *outer ? recurse(frame) + frame[1] : 0;
}

static const fr_tensor_object *tensor_in(const fr_any *value) { return value->value.object; }

int cg_main_dsp(const fr_any *inputs, int count, const fr_any *constants, fr_any *output) {
  int64_t order[2] = {COUNT};
  if (count > 0)
    memcpy(order, tensor_in(inputs)->data, sizeof order);
  const int64_t n = order[1];
  ++*calls_pointer;
  ++thread_calls;
  switch (order[0]) {
  case ECHO:
    for (int i = 1; i < count; ++i)
      tuple.elements[i - 1] = inputs[i];
    *output = tuple_of(count - 1);
    return 0;
  case CRASH:
    printf("last words");
    return *(volatile int *)(intptr_t)n;
  case HANG:
    printf("hanging");
    for (volatile int forever = 1; forever;)
      continue;
    return 0;
  case CHURN:
    for (void *first = tvm_dsp_alloc(1, 0, 1);; first = tvm_dsp_alloc(1, 0, 1))
      tvm_dsp_free(first);
  case ABORT:
    abort();
  case RECURSE:
    return recurse("x");
  case RETURN:
    return (int)n;
  case PRINT:
    for (int i = 0; i < n; ++i)
      printf("%s %3d %.2f %zu\n", "line", i, 0.25, sizeof n);
    return 0;
  case ALLOCATE:
    return !(tvm_dsp_alloc(1000, 256, 0) && malloc(100) && TVMBackendAllocWorkspace(1, 0, n, 0, 8));
  case OUTPUTS:
    for (int i = 0; i < n; ++i) {
      words[i] = i;
      tuple.elements[i] = vector(i, words, i + 1, FERRULE_INT64, 1);
    }
    *output = tuple_of((int)n);
    return 0;
  case BYTES:
    *output = vector(0, memset(TVMBackendAllocWorkspace(1, 0, n, 0, 8), 1, n), n, FERRULE_UINT8, 1);
    return 0;
  case CONSTANT:
    if (!constants)
      return 1;
    words[0] = constants[n].value.integer;
    *output =
        constants[n].tag == FR_TAG_TENSOR ? constants[n] : vector(0, words, 1, FERRULE_INT64, 1);
    return 0;
  case COUNT:
    words[0] = calls, words[1] = thread_calls, words[2] = constructed;
    *output = vector(0, words, 3, FERRULE_INT64, 1);
    return 0;
  case ADDRESS:
    for (int i = 0; i < count; ++i)
      words[i] = (intptr_t)tensor_in(&inputs[i])->data;
    *output = vector(0, words, count, FERRULE_INT64, 1);
    return 0;
  case RANK:
    *output = vector(0, words, 1, FERRULE_INT64, (int32_t)n);
    return 0;
  case WRITE_CODE:
    *(volatile char *)(intptr_t)construct = 0;
    return 0;
  case MULTIPLY:
    *output = vector(0, tvm_dsp_get_l2_base(), 64, FERRULE_INT8, 1);
    return mmalib_matmul_bias_i8(tensor_in(&inputs[1])->data, tensor_in(&inputs[2])->data, NULL,
                                 NULL, NULL, tvm_dsp_get_l2_base(), 1, (int32_t)n, 64);
  case COPY_THROUGH_L2:
    *output = vector(0, tvm_dsp_get_l2_base(), n, FERRULE_UINT8, 1);
    return tvm_dsp_dma_copy(0, tvm_dsp_get_l2_base(), tensor_in(&inputs[1])->data, (int)n, 0) |
           tvm_dsp_dma_wait(0, 0);
  }
  return 1;
}
