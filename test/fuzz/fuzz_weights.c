/* The reader of weights.bin stays inside the caller's buffer, and accepts no content but the file
 * that the code was compiled with. */
#include "ferrule_entry.h"

#include <stdlib.h>

enum { FILE_BYTES = 4 * FERRULE_ALIGNMENT, EDIT_BYTES = 2 };
#define FINGERPRINT UINT64_C(0x0123456789abcdef)

static void write_genuine(unsigned char *file) {
  fr_weights_header header = {
      FR_WEIGHTS_MAGIC, FR_WEIGHTS_VERSION, FILE_BYTES, 0, FINGERPRINT, {0}};
  for (size_t i = sizeof header; i < FILE_BYTES; ++i)
    file[i] = (unsigned char)(i * 37);
  header.checksum = fr_checksum(file + sizeof header, FILE_BYTES - sizeof header);
  memcpy(file, &header, sizeof header);
}

/* Checks a copy that ends where its allocation does, so that the sanitizer sees any read past it.
 */
static void check(const unsigned char *file, size_t bytes, size_t misalignment,
                  const unsigned char *genuine) {
  const size_t header = sizeof(fr_weights_header);
  void *memory = NULL;
  if (posix_memalign(&memory, FERRULE_ALIGNMENT, misalignment + bytes) != 0)
    return;
  unsigned char *copy = memcpy((unsigned char *)memory + misalignment, file, bytes);
  const int is_genuine = misalignment == 0 && bytes >= FILE_BYTES &&
                         memcmp(copy, genuine, offsetof(fr_weights_header, reserved)) == 0 &&
                         memcmp(copy + header, genuine + header, FILE_BYTES - header) == 0;
  if ((fr_check_weights(copy, bytes, FILE_BYTES, FINGERPRINT) == FERRULE_OK) != is_genuine)
    abort();
  free(memory);
}

/* The input is tried as a file, and then as a length, a misalignment and edits to the genuine one.
 */
int LLVMFuzzerTestOneInput(const uint8_t *data,
                           size_t size) { // NOLINT(readability-identifier-naming)
  unsigned char genuine[FILE_BYTES], edited[2 * FILE_BYTES] = {0};
  write_genuine(genuine);
  check(data, size, 0, genuine);
  if (size < EDIT_BYTES)
    return 0;
  memcpy(edited, genuine, FILE_BYTES);
  for (size_t i = EDIT_BYTES; i + EDIT_BYTES <= size; i += EDIT_BYTES)
    edited[data[i]] ^= data[i + 1];
  check(edited, 2 * (size_t)data[0], data[1] < 128 ? 0 : data[1] % FERRULE_ALIGNMENT, genuine);
  return 0;
}
