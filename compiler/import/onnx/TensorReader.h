#pragma once

#include "import/build/Builder.h"

namespace onnx {
class TensorProto;
} // namespace onnx

namespace ferrule::importer {

/// The constant that `proto` holds or points to. External data must lie inside `folder`. Nothing is
/// allocated until the data is known to be as large as the shape claims.
Tensor readTensor(Builder &builder, const onnx::TensorProto &proto, llvm::StringRef folder);

} // namespace ferrule::importer
