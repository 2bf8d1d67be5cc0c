// Inputs whose values the user gives with --const.
#pragma once

#include "import/onnx/Import.h"
#include "import/onnx/onnx.pb.h"

namespace ferrule::importer {

/// Makes each input that `options.constants` names an initializer.
void fixInputs(onnx::GraphProto &graph, const ImportOptions &options);

} // namespace ferrule::importer
