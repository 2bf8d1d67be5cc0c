#pragma once

#include "import/build/Builder.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
} // namespace onnx

namespace ferrule::importer {

/// Where a model's external data may lie.
struct DataFolder {
  /// Empty if the model came from memory.
  std::string path;
  /// The model's own file. If that is a link, as in a Hugging Face cache, a data file may be a link
  /// into the same folder.
  std::string modelFile;
};

/// The constant that `proto` holds or points to. Nothing is allocated until the data is known to be
/// as large as the shape claims.
Tensor readTensor(Builder &builder, const onnx::TensorProto &proto, const DataFolder &folder);

/// The same, with zeros for the elements that `proto` leaves out.
Tensor readTensor(Builder &builder, const onnx::SparseTensorProto &proto, const DataFolder &folder);

} // namespace ferrule::importer
