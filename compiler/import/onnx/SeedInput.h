// The input from which a model's random numbers follow.
#pragma once

#include "import/onnx/onnx.pb.h"

namespace ferrule::importer {

/// If any node draws random numbers, adds the int64 scalar `seed` as the graph's last input, and as
/// the last of each such node.
void addSeedInput(onnx::GraphProto &graph);

} // namespace ferrule::importer
