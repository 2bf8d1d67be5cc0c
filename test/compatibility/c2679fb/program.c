/* Two models in one program: one with a varying batch and weights from the file in the argument,
 * and one with state and embedded weights. */
#include "cpu/lib0.h"
#include "state/lib0.h"

#include <stdio.h>
#include <stdlib.h>

_Static_assert(FERRULE_OK == 0 && FERRULE_ERROR_STATE_FULL == 13, "statuses keep their numbers");
_Static_assert(CLASSIFIER_DIM_BATCH_MAX == 4 && STREAM_STATE0_OFFSET == 0, "so do these");

static _Alignas(FERRULE_ALIGNMENT) unsigned char arena[CLASSIFIER_ARENA_BYTES + STREAM_ARENA_BYTES];
static _Alignas(FERRULE_ALIGNMENT) unsigned char weights[CLASSIFIER_WEIGHTS_BYTES];
static _Alignas(FERRULE_ALIGNMENT) unsigned char state[STREAM_STATE_BYTES];

static void expect(int status, int wanted) {
  if (status == wanted)
    return;
  fprintf(stderr, "%s, not %s\n", ferrule_status_text(status), ferrule_status_text(wanted));
  exit(1);
}

static void show(const float *row) { printf("%g %g %g %g\n", row[0], row[1], row[2], row[3]); }

static void run_backwards(void *pool, ferrule_task task, const void *arguments, ptrdiff_t count) {
  (void)pool;
  while (count-- > 0)
    task(arguments, count, count + 1);
}

static void classify(FILE *file) {
  static float image[CLASSIFIER_INPUT0_ELEMENTS], scores[CLASSIFIER_OUTPUT0_ELEMENTS];
  for (int i = 0; i < CLASSIFIER_INPUT0_ELEMENTS; ++i)
    image[i] = (float)(i % 17) / 8 - 1;
  const size_t bytes = fread(weights, 1, sizeof weights, file);
  expect(classifier_check_cpu(), FERRULE_OK);
  expect(classifier_check_weights(weights, bytes), FERRULE_OK);
  ferrule_context context = {arena, sizeof arena, weights, bytes, run_backwards};
  classifier_shapes shapes;
  expect(classifier_output_shapes(2, &shapes), FERRULE_OK);
  expect(classifier_run(&context, 5, image, scores, NULL), FERRULE_ERROR_SHAPE);
  expect(classifier_run(&context, 2, image, scores, &shapes), FERRULE_OK);
  for (ptrdiff_t row = 0; row < shapes.out_scores[0]; ++row)
    show(scores + 4 * row);
}

static void accumulate(void) {
  float frame[STREAM_INPUT0_ELEMENTS] = {1, 2, 3, 4}, doubled[STREAM_OUTPUT0_ELEMENTS];
  ferrule_context context = {arena, sizeof arena, stream_weights(), STREAM_WEIGHTS_BYTES};
  context.state = state;
  context.state_bytes = sizeof state;
  expect(stream_reset_state(state, sizeof state), FERRULE_OK);
  for (int i = 0; i < 2; ++i) {
    expect(stream_run(&context, frame, doubled), FERRULE_OK);
    show(doubled);
  }
  const ferrule_model model = stream_model();
  const ferrule_tensor input = {frame, sizeof frame, FERRULE_FLOAT32, 2, {1, 4}};
  ferrule_tensor output = {doubled, sizeof doubled};
  expect(model.reset_state(state, model.state_bytes), FERRULE_OK);
  expect(model.call(&context, &input, model.num_inputs, &output, model.num_outputs), FERRULE_OK);
  show(doubled);
}

int main(int count, char **arguments) {
  FILE *file = count == 2 ? fopen(arguments[1], "rb") : NULL;
  if (!file)
    return 2;
  classify(file);
  accumulate();
  return fclose(file);
}
