// Counts a model's nodes before any is imported, since a few functions that call one another can
// stand for billions.
#pragma once

namespace onnx {
class ModelProto;
} // namespace onnx

namespace ferrule::importer {

/// Refuses a model whose nodes or nesting are above the limits. It takes time in proportion to the
/// file, and counts the body of a function at each call.
void checkExpandedSize(const onnx::ModelProto &model);

} // namespace ferrule::importer
