/* Reads a digit with the demo model, with no operating system, heap or file system. */
#include "board.h"
#include "lib0.h"

enum { SIDE = 24, SKETCH_ROWS = 12 };

/* Stands in for a camera. Each character is a pixel wide and two high. */
static const char sketch[SKETCH_ROWS][SIDE + 1] = {
    "........................", //
    "........#######.........", //
    "......###.....###.......", //
    "...............###......", //
    "..............###.......", //
    "..........#####.........", //
    "..............###.......", //
    "................###.....", //
    "................###.....", //
    "......###......###......", //
    "........########........", //
    "........................", //
};

static _Alignas(FERRULE_ALIGNMENT) unsigned char arena[DIGITS_ARENA_BYTES];
static float image[DIGITS_INPUT0_ELEMENTS];
static float logits[DIGITS_OUTPUT0_ELEMENTS];

int main(void) {
  for (int y = 0; y < SIDE; ++y)
    for (int x = 0; x < SIDE; ++x)
      image[y * SIDE + x] = sketch[y / 2][x] == '#';

  const ferrule_context context = {
      .arena = arena,
      .arena_bytes = sizeof arena,
      .weights = digits_weights(),
      .weights_bytes = DIGITS_WEIGHTS_BYTES,
  };
  int status = digits_check_weights(context.weights, context.weights_bytes);
  if (status == FERRULE_OK)
    status = digits_run(&context, image, logits);
  if (status != FERRULE_OK) {
    board_print(ferrule_status_text(status));
    board_print("\n");
    return 1;
  }

  for (int row = 0; row < SKETCH_ROWS; ++row) {
    board_print(sketch[row]);
    board_print("\n");
  }
  int best = 0;
  board_print("logits, in millionths:");
  for (int digit = 0; digit < DIGITS_OUTPUT0_ELEMENTS; ++digit) {
    board_print(" ");
    board_print_number((long)(logits[digit] * 1e6f));
    if (logits[digit] > logits[best])
      best = digit;
  }
  board_print("\nread as ");
  board_print_number(best);
  board_print("\nstack bytes used: ");
  board_print_number((long)board_stack_used());
  board_print("\n");
  return 0;
}
