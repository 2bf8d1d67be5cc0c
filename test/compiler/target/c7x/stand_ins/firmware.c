/* The emulator as a library that exports the firmware's names, for a module that imports them. */
#define FR_FIRMWARE
#include "ferrule_firmware.h"

/* Such a module declares no buffers, so it is given all of L2. */
__attribute__((constructor)) static void boot(void) {
  fr_emulator_declare(tvm_dsp_get_l2_base(), tvm_dsp_get_l2_size());
}
