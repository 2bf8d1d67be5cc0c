#pragma once

#include "import/build/DType.h"

namespace ferrule::importer {

/// Refuses a `TensorProto.DataType` that we cannot compute with.
DType dtypeFromOnnx(int64_t code);

} // namespace ferrule::importer
