// Reads the weights file of TI's compiler into the `constants` of cg_main_dsp. Ferrule's own
// modules hold their weights and have no use for it.
#ifndef FERRULE_DEVICE_CONSTANTS_H
#define FERRULE_DEVICE_CONSTANTS_H

#include "protocol/module_abi.h"

namespace c7x {

struct Constants {
  uint32_t count;
  /// Of the values, their objects and their data.
  uint64_t bytes;
};

/// With a null `memory` it only measures. Otherwise `memory`, aligned to 64, gets the array of
/// values and then copies of all that they point to. False if the file is damaged, or needs more
/// than `memoryBytes`.
bool readConstants(const uint8_t *file, size_t fileBytes, uint8_t *memory, uint64_t memoryBytes,
                   Constants &constants);

} // namespace c7x

#endif
