/* chat WEIGHTS: answers each line of its input, and remembers the conversation. All memory is
 * static. */
#include "lib0.h"
#include "tokenizer.h"

#include <stdio.h>

#define LONGEST_LINE 4096
#define LONGEST_ANSWER 512

static _Alignas(FERRULE_ALIGNMENT) unsigned char weights[MODEL_WEIGHTS_BYTES];
static _Alignas(FERRULE_ALIGNMENT) unsigned char arena[MODEL_ARENA_BYTES];
static _Alignas(FERRULE_ALIGNMENT) unsigned char cache[MODEL_STATE_BYTES];
static float logits[MODEL_OUTPUT0_ELEMENTS];
static ferrule_context context;

static void fail(const char *what, const char *why) {
  fprintf(stderr, "chat: %s: %s\n", what, why);
  exit(1);
}

static void check(const char *what, int status) {
  if (status != FERRULE_OK)
    fail(what, ferrule_status_text(status));
}

static void load(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file)
    fail(path, "cannot be read");
  const size_t bytes = fread(weights, 1, sizeof weights, file);
  fclose(file);
  check("this processor", model_check_cpu());
  check(path, model_check_weights(weights, bytes));
  context.weights = weights;
  context.weights_bytes = sizeof weights;
  context.arena = arena;
  context.arena_bytes = sizeof arena;
  context.state = cache;
  context.state_bytes = sizeof cache;
}

/* Adds tokens to the cache, and leaves the logits of the next. */
static void feed(const int64_t *tokens, size_t count) {
  for (size_t done = 0; done < count; done += MODEL_DIM_COUNT_MAX) {
    const size_t part = count - done < MODEL_DIM_COUNT_MAX ? count - done : MODEL_DIM_COUNT_MAX;
    check("the conversation", model_run(&context, (ptrdiff_t)part, tokens + done, logits, NULL));
  }
}

/* Writes the start of a turn, and gives the number of its tokens. */
static size_t start_turn(const char *text, int64_t *tokens) {
  tokens[0] = TURN_START;
  return 1 + encode(text, tokens + 1);
}

static size_t end_turn(int64_t *tokens) {
  tokens[0] = TURN_END;
  return 1 + encode("\n", tokens + 1);
}

static int64_t likeliest(void) {
  int64_t best = 0;
  for (int64_t token = 1; token < MODEL_OUTPUT0_ELEMENTS; ++token)
    if (logits[token] > logits[best])
      best = token;
  return best;
}

static void answer(void) {
  for (int length = 0; length < LONGEST_ANSWER; ++length) {
    const int64_t token = likeliest();
    if (token == TURN_END)
      break;
    fwrite(&token_bytes[token_starts[token]], 1,
           (size_t)(token_starts[token + 1] - token_starts[token]), stdout);
    fflush(stdout);
    feed(&token, 1);
  }
  putchar('\n');
}

int main(int argc, char **argv) {
  static char turn[LONGEST_LINE] = "user\n";
  static int64_t tokens[2 * LONGEST_LINE];
  if (argc != 2)
    fail("usage", "chat WEIGHTS");
  load(argv[1]);
  check("the cache", model_reset_state(cache, sizeof cache));
  size_t count = start_turn(
      "system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face", tokens);
  char *line = turn + strlen(turn);
  while (fputs("> ", stderr), fgets(line, (int)(turn + sizeof turn - line), stdin)) {
    line[strcspn(line, "\r\n")] = 0;
    count += end_turn(tokens + count);
    count += start_turn(turn, tokens + count);
    count += end_turn(tokens + count);
    count += start_turn("assistant\n", tokens + count);
    feed(tokens, count);
    count = 0;
    answer();
  }
  return 0;
}
