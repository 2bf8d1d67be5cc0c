/* The MMALIB wrappers of TI's firmware, from the C7x target's emulator. */
#ifndef FERRULE_DEVICE_EMULATED_MMA_H
#define FERRULE_DEVICE_EMULATED_MMA_H

#ifdef __cplusplus
extern "C" {
#endif

/* Null if no wrapper has this name. */
const void *ferrule_find_emulated(const char *name);

/* Why wrappers have refused their calls. The caller empties it. */
char *ferrule_emulator_log(void);

#ifdef __cplusplus
}
#endif

#endif
