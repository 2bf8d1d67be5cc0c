// The error codes of the runtime.
#ifndef FERRULE_STATUS_H
#define FERRULE_STATUS_H

#include "ferrule_abi.h"

namespace ferrule {

/// A compiled model's own codes keep their values; the runtime's follow from 100.
enum class Status : int {
  Ok = FERRULE_OK,
  NullPointer = FERRULE_ERROR_NULL,
  TensorCount = FERRULE_ERROR_COUNT,
  DataType = FERRULE_ERROR_DTYPE,
  Shape = FERRULE_ERROR_SHAPE,
  BufferSize = FERRULE_ERROR_BUFFER_SIZE,
  Alignment = FERRULE_ERROR_ALIGNMENT,
  ArenaSize = FERRULE_ERROR_ARENA_SIZE,
  WeightsFormat = FERRULE_ERROR_WEIGHTS_FORMAT,
  WeightsMismatch = FERRULE_ERROR_WEIGHTS_MISMATCH,
  WeightsDamaged = FERRULE_ERROR_WEIGHTS_DAMAGED,
  UnsupportedCpu = FERRULE_ERROR_CPU,
  Kernel = FERRULE_ERROR_KERNEL,
  StateFull = FERRULE_ERROR_STATE_FULL,
  Room = 14, ///< FERRULE_ERROR_ROOM, which an earlier folder's ferrule_abi.h lacks

  AbiVersion = 100,
  PoolExhausted,
  NotLoaded,
  NoOutputBuffers,
  Device,
  NotDense,
  Overlap,
};

/// One line of English, in static storage.
const char *describe(Status status);

} // namespace ferrule

#endif
