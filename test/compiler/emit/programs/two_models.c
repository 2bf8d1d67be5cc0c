/* Runs two models, each from two threads at once, and compares every result with a file's. */
#include "first/lib0.h"
#include "second/lib0.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, RUNS = 200 };

static void *read_file(const char *path, size_t bytes) {
  void *data = NULL;
  FILE *file = fopen(path, "rb");
  if (!file || posix_memalign(&data, FERRULE_ALIGNMENT, bytes) || !fread(data, bytes, 1, file))
    exit(2);
  fclose(file);
  return data;
}

#define DEFINE_THREAD(name, NAME)                                                                  \
  static void *name##_thread(void *failed) {                                                       \
    const float *input = read_file(#name ".in", NAME##_INPUT0_BYTES);                              \
    const float *expected = read_file(#name ".out", NAME##_OUTPUT0_BYTES);                         \
    float output[NAME##_OUTPUT0_ELEMENTS];                                                         \
    ferrule_context context = {0};                                                                 \
    context.arena_bytes = NAME##_ARENA_BYTES;                                                      \
    context.weights_bytes = NAME##_WEIGHTS_BYTES;                                                  \
    context.weights = read_file(#name "/weights.bin", NAME##_WEIGHTS_BYTES);                       \
    if (posix_memalign(&context.arena, FERRULE_ALIGNMENT, NAME##_ARENA_BYTES))                     \
      return failed;                                                                               \
    for (int run = 0; run < RUNS; ++run) {                                                         \
      memset(context.arena, run, NAME##_ARENA_BYTES);                                              \
      if (name##_run(&context, input, output) || memcmp(output, expected, sizeof output))          \
        return failed;                                                                             \
    }                                                                                              \
    return NULL;                                                                                   \
  }

DEFINE_THREAD(first, FIRST)
DEFINE_THREAD(second, SECOND)

int main(void) {
  pthread_t threads[THREADS];
  int failures = 0;
  for (int i = 0; i < THREADS; ++i)
    pthread_create(&threads[i], NULL, i % 2 ? first_thread : second_thread, &failures);
  for (int i = 0; i < THREADS; ++i) {
    void *result;
    pthread_join(threads[i], &result);
    failures += result != NULL;
  }
  return failures;
}
