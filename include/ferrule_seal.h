/* The checksum that ends a lib0.out. It lets a loader refuse damaged code before any of it runs.
 * ELF loaders ignore it, and a file that was built or stripped by other means has none. */
#ifndef FERRULE_SEAL_H
#define FERRULE_SEAL_H

#include "ferrule_entry.h"

#define FR_SEAL_MAGIC UINT64_C(0x53454c5552524546) /* "FERRULES" */

/* It follows the ELF file, which is padded with zeros to a multiple of this structure's size. */
typedef struct fr_seal {
  uint64_t checksum; /* of all that comes before */
  uint64_t magic;
} fr_seal;

static inline int fr_has_broken_seal(const unsigned char *file, size_t bytes) {
  fr_seal seal;
  if (bytes < sizeof seal)
    return 0;
  memcpy(&seal, file + bytes - sizeof seal, sizeof seal);
  return seal.magic == FR_SEAL_MAGIC &&
         (bytes % sizeof seal != 0 || seal.checksum != fr_checksum(file, bytes - sizeof seal));
}

#endif
