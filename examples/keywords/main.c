/* Spots a keyword with an int8 .tflite model, with no operating system, heap or float. */
#include "board.h"
#include "lib0.h"

#include <stdint.h>

static _Alignas(FERRULE_ALIGNMENT) unsigned char arena[KEYWORDS_ARENA_BYTES];
static int8_t features[KEYWORDS_INPUT0_ELEMENTS];
static int8_t scores[KEYWORDS_OUTPUT0_ELEMENTS];

/* Stands in for a microphone and its filter bank. A real feature x is stored as
 * round(x / KEYWORDS_INPUT0_SCALE) + KEYWORDS_INPUT0_ZERO_POINT. */
static void listen(void) {
  for (int i = 0; i < KEYWORDS_INPUT0_ELEMENTS; ++i)
    features[i] = (int8_t)(KEYWORDS_INPUT0_ZERO_POINT + i * 7 % 23 - 11);
}

int main(void) {
  const ferrule_context context = {.arena = arena, .arena_bytes = sizeof arena};
  listen();
  const int status = keywords_run(&context, features, scores);
  if (status != FERRULE_OK) {
    board_print(ferrule_status_text(status));
    board_print("\n");
    return 1;
  }

  int best = 0;
  board_print("scores:");
  for (int word = 0; word < KEYWORDS_OUTPUT0_ELEMENTS; ++word) {
    board_print(" ");
    board_print_number(scores[word]);
    if (scores[word] > scores[best])
      best = word;
  }
  board_print("\nheard word ");
  board_print_number(best);
  board_print("\n");
  return 0;
}
