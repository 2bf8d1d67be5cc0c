/* Prints how many bytes of a painted stack one run of lib0.out overwrites. */
#include "lib0.h"

#include <stdio.h>
#include <string.h>
#include <ucontext.h>

enum { PAINT = 0xa5 };

const void *model_weights(void);

static _Alignas(FERRULE_ALIGNMENT) unsigned char stack[1 << 20], arena[MODEL_ARENA_BYTES];
static float input[MODEL_INPUT0_ELEMENTS], output[MODEL_OUTPUT0_ELEMENTS];
static ferrule_context context;
static int status;

static void run(void) { status = model_run(&context, input, output); }

int main(void) {
  ucontext_t caller, callee;
  size_t untouched = 0;
  context.arena = arena;
  context.arena_bytes = sizeof arena;
  context.weights = model_weights();
  context.weights_bytes = MODEL_WEIGHTS_BYTES;
  run(); /* The dynamic linker resolves each import on first use, on the caller's stack. */

  memset(stack, PAINT, sizeof stack);
  getcontext(&callee);
  callee.uc_stack.ss_sp = stack;
  callee.uc_stack.ss_size = sizeof stack;
  callee.uc_link = &caller;
  makecontext(&callee, run, 0);
  swapcontext(&caller, &callee);
  while (stack[untouched] == PAINT)
    ++untouched;
  printf("%zu\n", sizeof stack - untouched);
  return status;
}
