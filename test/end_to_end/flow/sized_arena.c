/* Runs a model whose batch, height and width have no bound, in an arena of exactly its size. */
#include "lib0.h"

#include <stdlib.h>

enum { BATCH = 2, HEIGHT = 10, WIDTH = 6 };

int main(void) {
  static float image[BATCH * 3 * HEIGHT * WIDTH], pooled[BATCH * 8 * 5 * 3], scores[BATCH * 8];
  model_shapes shapes;
  ferrule_context context = {0};
  context.arena_bytes = model_arena_bytes(BATCH, HEIGHT, WIDTH);
  context.arena = aligned_alloc(FERRULE_ALIGNMENT, context.arena_bytes);
  if (model_arena_bytes(0, HEIGHT, WIDTH) != SIZE_MAX ||
      model_output_shapes(BATCH, HEIGHT, WIDTH, &shapes) != FERRULE_OK ||
      ((const ptrdiff_t *)&shapes)[2] != HEIGHT / 2)
    return 1;
  if (model_run(&context, BATCH, HEIGHT, WIDTH, image, pooled, scores, NULL) != FERRULE_OK)
    return 2;
  --context.arena_bytes;
  const int status = model_run(&context, BATCH, HEIGHT, WIDTH, image, pooled, scores, NULL);
  free(context.arena);
  return status == FERRULE_ERROR_ARENA_SIZE ? 0 : 3;
}
