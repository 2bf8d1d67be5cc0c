/* Classifies a photograph with the compiled ResNet-18, f32 or int8. It needs only the C library. */
#include "lib0.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 224, PIXELS = SIDE * SIDE, CLASSES = RESNET18_OUTPUT0_ELEMENTS };

static _Alignas(FERRULE_ALIGNMENT) unsigned char arena[RESNET18_ARENA_BYTES];
static _Alignas(FERRULE_ALIGNMENT) unsigned char weights[RESNET18_WEIGHTS_BYTES];
static float image[RESNET18_INPUT0_ELEMENTS];
static float logits[CLASSES];

static void fail(const char *subject, const char *reason) {
  fprintf(stderr, "classify: %s: %s\n", subject, reason);
  exit(1);
}

static void check(const char *subject, int status) {
  if (status != FERRULE_OK)
    fail(subject, ferrule_status_text(status));
}

static FILE *open_file(const char *path, const char *mode) {
  FILE *file = fopen(path, mode);
  if (!file)
    fail(path, strerror(errno));
  return file;
}

static void read_weights(const char *path) {
  FILE *file = open_file(path, "rb");
  const size_t bytes = fread(weights, 1, sizeof weights, file);
  fclose(file);
  check(path, resnet18_check_weights(weights, bytes));
}

/* Fills `image` with one normalised plane a colour. */
static void read_photo(const char *path) {
  static const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
  static unsigned char pixels[PIXELS][3];
  int width, height, white;
  FILE *file = open_file(path, "rb");
  if (fscanf(file, "P6 %4d %4d %4d%*c", &width, &height, &white) != 3 || width != SIDE ||
      height != SIDE || white != 255 || fread(pixels, sizeof pixels, 1, file) != 1)
    fail(path, "not a binary PPM image of 224 by 224 pixels");
  fclose(file);
  for (int colour = 0; colour < 3; ++colour)
    for (int i = 0; i < PIXELS; ++i)
      image[colour * PIXELS + i] = (pixels[i][colour] / 255.0f - mean[colour]) / deviation[colour];
}

static void print_top_class(const char *labels_path) {
  int best = 0;
  for (int i = 1; i < CLASSES; ++i)
    if (logits[i] > logits[best])
      best = i;
  float sum = 0;
  for (int i = 0; i < CLASSES; ++i)
    sum += expf(logits[i] - logits[best]);

  char label[256];
  FILE *file = open_file(labels_path, "r");
  for (int line = 0; line <= best; ++line)
    if (!fgets(label, sizeof label, file))
      fail(labels_path, "too few lines");
  fclose(file);
  printf("class %d (%.0f%%): %s", best, 100 / sum, label);
}

static void write_logits(const char *path) {
  FILE *file = open_file(path, "wb");
  if (fwrite(logits, sizeof logits, 1, file) != 1 || fclose(file) != 0)
    fail(path, strerror(errno));
}

int main(int argc, char **argv) {
  if (argc != 4 && argc != 5) {
    fputs("usage: classify weights.bin labels.txt PHOTO.ppm [RAW_LOGITS_OUT]\n", stderr);
    return 2;
  }
  check("resnet18", resnet18_check_cpu());
  read_weights(argv[1]);
  read_photo(argv[3]);

  const ferrule_context context = {
      .arena = arena,
      .arena_bytes = sizeof arena,
      .weights = weights,
      .weights_bytes = sizeof weights,
  };
  check("resnet18", resnet18_run(&context, image, logits));

  print_top_class(argv[2]);
  if (argc == 5)
    write_logits(argv[4]);
  return 0;
}
