/* speak WEIGHTS PHONEMES OUTPUT.wav: says a sentence that is given in IPA, as UTF-8. */
#include "voice.h"
#include "voice/lib0.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void fail(const char *what, const char *why) {
  fprintf(stderr, "speak: %s: %s\n", what, why);
  exit(1);
}

static void check(const char *what, int status) {
  if (status != FERRULE_OK)
    fail(what, ferrule_status_text(status));
}

/* The memory lasts until the program ends. */
static void *allocate(size_t bytes) {
  char *block = bytes < SIZE_MAX - FERRULE_ALIGNMENT ? malloc(bytes + FERRULE_ALIGNMENT) : NULL;
  if (!block)
    fail("memory", "there is not enough");
  return block + FERRULE_ALIGNMENT - (uintptr_t)block % FERRULE_ALIGNMENT;
}

static int64_t id_of(long code_point) {
  for (size_t i = 0; i < sizeof phonemes / sizeof *phonemes; ++i)
    if (phonemes[i].code_point == code_point)
      return phonemes[i].id;
  fprintf(stderr, "speak: the voice has no phoneme U+%04lX\n", code_point);
  exit(1);
}

static long next_code_point(const unsigned char **text) {
  long point = *(*text)++;
  int more = (point >= 0xc0) + (point >= 0xe0) + (point >= 0xf0);
  if (more)
    point &= 0x3f >> more;
  for (; more > 0 && (**text & 0xc0) == 0x80; --more)
    point = point << 6 | (*(*text)++ & 0x3f);
  return point;
}

/* A voice is trained on a start mark, the phonemes and an end mark, with a pad between each two. */
static int64_t encode(const unsigned char *text, int64_t *ids) {
  int64_t count = 0;
  ids[count++] = id_of('^');
  ids[count++] = id_of('_');
  while (*text) {
    ids[count++] = id_of(next_code_point(&text));
    ids[count++] = id_of('_');
  }
  ids[count++] = id_of('$');
  return count;
}

static void put_number(FILE *file, uint32_t value, int bytes) {
  for (int i = 0; i < bytes; ++i)
    fputc((int)(value >> 8 * i & 0xff), file);
}

/* One channel of 16-bit samples. */
static void write_wav(const char *path, const float *samples, uint32_t count) {
  FILE *file = fopen(path, "wb");
  if (!file)
    fail(path, "cannot be written");
  fputs("RIFF", file);
  put_number(file, 36 + 2 * count, 4);
  fputs("WAVEfmt ", file);
  put_number(file, 16, 4);
  put_number(file, 1, 2);
  put_number(file, 1, 2);
  put_number(file, SAMPLE_RATE, 4);
  put_number(file, 2 * SAMPLE_RATE, 4);
  put_number(file, 2, 2);
  put_number(file, 16, 2);
  fputs("data", file);
  put_number(file, 2 * count, 4);
  for (uint32_t i = 0; i < count; ++i)
    put_number(file, (uint32_t)lrintf(samples[i] * 32767), 2);
  if (ferror(file) | fclose(file))
    fail(path, "cannot be written");
}

int main(int argc, char **argv) {
  if (argc != 4)
    fail("usage", "speak WEIGHTS PHONEMES OUTPUT.wav");
  check("this processor", model_check_cpu());
  void *weights = allocate(MODEL_WEIGHTS_BYTES);
  FILE *file = fopen(argv[1], "rb");
  if (!file)
    fail(argv[1], "cannot be read");
  check(argv[1], model_check_weights(weights, fread(weights, 1, MODEL_WEIGHTS_BYTES, file)));
  fclose(file);

  int64_t *ids = allocate((2 * strlen(argv[2]) + 3) * sizeof *ids);
  const int64_t count = encode((const unsigned char *)argv[2], ids);
  ferrule_context context = {0};
  context.weights = weights;
  context.weights_bytes = MODEL_WEIGHTS_BYTES;
  /* The noise of the sound, the length of the phonemes, and the noise of that length. */
  const float scales[3] = {0.667f, 1.0f, 0.8f};
  const int64_t seed = 1;
  /* The model decides how many frames of sound there are. With too little room for them, a run
   * ends as soon as it knows, and says how many. */
  ptrdiff_t frames = 1;
  float *samples;
  model_shapes shapes;
  ferrule_report report;
  int status;
  do {
    const char *unmet = model_unmet_condition(1, count, frames);
    if (unmet)
      fail("the sentence", unmet);
    check("the shapes", model_output_shapes(1, count, frames, &shapes));
    samples = allocate((size_t)shapes.out_output[3] * sizeof *samples);
    context.arena_bytes = model_arena_bytes(1, count, frames);
    context.arena = allocate(context.arena_bytes);
    status = model_run_reporting(&context, 1, count, frames, ids, &count, scales, &seed, samples,
                                 &shapes, &report);
    frames = report.advised;
  } while (status == FERRULE_ERROR_ROOM);
  if (report.unmet)
    fail("the sentence", report.unmet);
  check("the run", status);
  write_wav(argv[3], samples, (uint32_t)shapes.out_output[3]);
  return 0;
}
