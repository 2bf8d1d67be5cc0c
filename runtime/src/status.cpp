#include "ferrule/status.h"

namespace ferrule {

const char *describe(Status status) {
  switch (status) {
  case Status::AbiVersion:
    return "the model was compiled by another version of Ferrule";
  case Status::PoolExhausted:
    return "the memory pool is too small for the model";
  case Status::NotLoaded:
    return "no model is loaded";
  case Status::NoOutputBuffers:
    return "the model was loaded without output buffers, and the call gives none";
  case Status::Device:
    return "a tensor is not in CPU memory";
  case Status::NotDense:
    return "a tensor is not dense and row-major";
  case Status::Overlap:
    return "an output overlaps another tensor or the arena, or a tensor overlaps the state";
  default:
    return ferrule_status_text(static_cast<int>(status));
  }
}

} // namespace ferrule
