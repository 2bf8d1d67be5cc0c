/* Runs a model with hooks of its own, which check each transfer. It prints how many there were, and
 * writes the output to the file that it is given. The input is 1, 2, ... 7, 1, 2, ... */
#include "lib0.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

static _Alignas(FERRULE_ALIGNMENT) char fast[MODEL_FAST_MEMORY_BYTES];
static _Alignas(FERRULE_ALIGNMENT) char arena[MODEL_ARENA_BYTES + 1];
static float input[MODEL_INPUT0_ELEMENTS], output[MODEL_OUTPUT0_ELEMENTS];
static void *target;
static const void *source;
static size_t in_flight;
static int transfers;

void *model_fast_memory(void) { return fast; }

void model_copy_start(void *to, const void *from, size_t bytes) {
  assert(in_flight == 0 && bytes > 0);
  assert((char *)to >= fast && (char *)to + bytes <= fast + sizeof fast);
  target = to, source = from, in_flight = bytes;
  ++transfers;
}

void model_copy_wait(void) {
  assert(in_flight > 0);
  memcpy(target, source, in_flight);
  in_flight = 0;
}

int main(int argc, char **argv) {
  const ferrule_context context = {.arena = arena, .arena_bytes = sizeof arena};
  for (int i = 0; i < MODEL_INPUT0_ELEMENTS; ++i)
    input[i] = (float)(i % 7 + 1);
  if (argc != 2 || model_run(&context, input, output) != FERRULE_OK || in_flight != 0)
    return 1;
  FILE *file = fopen(argv[1], "wb");
  if (!file)
    return 1;
  fwrite(output, sizeof output, 1, file);
  printf("%d\n", transfers);
  return fclose(file);
}
