// The inputs that hold what earlier runs have gathered, such as a decoder's keys and values.
#pragma once

#include "import/onnx/onnx.pb.h"

#include "llvm/ADT/StringMap.h"

namespace ferrule::importer {

/// The inputs that the model only appends to and measures, each with the axis along which it
/// appends. That may count from the end.
llvm::StringMap<int64_t> findCacheInputs(const onnx::GraphProto &graph);

} // namespace ferrule::importer
