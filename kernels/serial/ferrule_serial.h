/* A microcontroller with no vector instructions: plain C, on tiles that fit a few registers. */
#ifndef FERRULE_SERIAL_H
#define FERRULE_SERIAL_H

#include "ferrule_portable.h"

/* These cores have no unaligned loads, so memcpy of a word is a call unless it is known aligned. */
#if defined(__GNUC__) && !defined(__TINYC__)
#define fr_load_f32(from, count)                                                                   \
  fr_load_f32((const float *)__builtin_assume_aligned(from, 4), count)
#define fr_store_f32(to, count, x) fr_store_f32((float *)__builtin_assume_aligned(to, 4), count, x)
#endif

#include "ferrule_serial_depthwise.h"
#include "ferrule_serial_matmul.h"

#endif
