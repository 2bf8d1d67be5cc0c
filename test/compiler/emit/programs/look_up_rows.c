/* Runs a model that maps two int64 indices to two rows of floats, and prints each row's first.
 * It calls cg_main_dsp if it is built with -DAS_MODULE, and model_run otherwise. */
#include "lib0.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef AS_MODULE
#include "ferrule_module.h"

int cg_main_dsp(const fr_any *inputs, int count, const fr_any *constants, fr_any *output);

static const float *run(int64_t *indices) {
  const ferrule_tensor tensor = {indices, 2 * sizeof *indices, FERRULE_INT64, 1, {2}};
  fr_tensor_object object;
  fr_any input = fr_pack_output(&tensor, &object), output;
  if (cg_main_dsp(&input, 1, NULL, &output) != FERRULE_OK)
    return NULL;
  return ((const fr_tensor_object *)output.value.object)->data;
}
#else
static const float *run(int64_t *indices) {
  static float rows[MODEL_OUTPUT0_ELEMENTS];
  ferrule_context context = {0};
  context.arena_bytes = MODEL_ARENA_BYTES;
  context.arena = aligned_alloc(FERRULE_ALIGNMENT, context.arena_bytes + FERRULE_ALIGNMENT);
  return model_run(&context, indices, rows) == FERRULE_OK ? rows : NULL;
}
#endif

int main(int count, char **arguments) {
  int64_t indices[2] = {atoll(arguments[count - 2]), atoll(arguments[count - 1])};
  const float *rows = run(indices);
  if (!rows)
    return 1;
  printf("%.0f %.0f\n", rows[0], rows[MODEL_OUTPUT0_ELEMENTS / 2]);
  return 0;
}
