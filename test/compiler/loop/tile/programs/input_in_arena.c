/* An input that is written into the arena gives what the same input gives from elsewhere. */
#include "lib0.h"

#include <string.h>

static int8_t arena[MODEL_ARENA_BYTES] __attribute__((aligned(FERRULE_ALIGNMENT)));
static int8_t outside[MODEL_INPUT0_ELEMENTS];

int main(void) {
  ferrule_context context = {.arena = arena, .arena_bytes = sizeof arena};
  int8_t *inside = arena + MODEL_INPUT0_OFFSET;
  int8_t first[MODEL_OUTPUT0_ELEMENTS], second[MODEL_OUTPUT0_ELEMENTS];
  for (int i = 0; i < MODEL_INPUT0_ELEMENTS; ++i)
    inside[i] = outside[i] = (int8_t)(i * 37 % 101 - 50);
  return model_run(&context, inside, first) != FERRULE_OK ||
         model_run(&context, outside, second) != FERRULE_OK ||
         memcmp(first, second, sizeof first) != 0 || first[0] == first[1];
}
