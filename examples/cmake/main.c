/* Reads one drawing with the f32 and the int8 demo model, which the build has compiled. */
#include "digits/lib0.h"
#include "digits_int8/lib0.h"

#include <stdio.h>

enum { SIDE = 24, CLASSES = DIGITS_OUTPUT0_ELEMENTS };

/* An arena holds nothing between runs, so the models can share one. */
static _Alignas(FERRULE_ALIGNMENT) union {
  unsigned char f32[DIGITS_ARENA_BYTES], int8[DIGITS_INT8_ARENA_BYTES];
} arena;
static float image[SIDE * SIDE];

static void draw_seven(void) {
  for (int y = 4; y < 20; ++y)
    for (int x = 6; x < 18; ++x)
      image[y * SIDE + x] = y < 6 || (x >= 18 - y / 2 && x < 21 - y / 2);
}

static int read_digit(const char *name, int (*check_cpu)(void),
                      int (*run)(const ferrule_context *, const float *, float *)) {
  const ferrule_context context = {.arena = &arena, .arena_bytes = sizeof arena};
  float logits[CLASSES];
  int status = check_cpu();
  if (status == FERRULE_OK)
    status = run(&context, image, logits);
  if (status != FERRULE_OK) {
    fprintf(stderr, "%s: %s\n", name, ferrule_status_text(status));
    return 1;
  }
  int best = 0;
  for (int digit = 1; digit < CLASSES; ++digit)
    if (logits[digit] > logits[best])
      best = digit;
  printf("%s read it as %d\n", name, best);
  return 0;
}

int main(void) {
  draw_seven();
  return read_digit("f32", digits_check_cpu, digits_run) ||
         read_digit("int8", digits_int8_check_cpu, digits_int8_run);
}
