/* Runs both entry points of the model 'duo' on one context, and prints the result. */
#include "lib0.h"

#include <stdio.h>

static _Alignas(FERRULE_ALIGNMENT) unsigned char arena[DUO_ARENA_BYTES], state[DUO_STATE_BYTES];

int main(void) {
  static float rows[DUO_FILL_INPUT0_ELEMENTS], y[DUO_STEP_OUTPUT0_ELEMENTS];
  ferrule_context context = {0};
  context.arena = arena;
  context.arena_bytes = sizeof arena;
  context.state = state;
  context.state_bytes = sizeof state;
  for (int i = 0; i < DUO_FILL_INPUT0_ELEMENTS; ++i)
    rows[i] = (float)(i % 7);
  if (duo_check_cpu() || duo_check_weights(duo_weights(), DUO_WEIGHTS_BYTES) ||
      duo_reset_state(state, sizeof state) ||
      duo_fill_run(&context, DUO_FILL_DIM_N_MAX, rows, NULL) || duo_step_run(&context, rows, y))
    return 1;
  for (int i = 0; i < DUO_STEP_OUTPUT0_ELEMENTS; ++i)
    printf("%.9g\n", y[i]);
  return 0;
}
