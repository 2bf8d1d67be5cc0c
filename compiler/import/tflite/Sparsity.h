// Weights that a file stores without their zeros.
#pragma once

#include "import/tflite/ModelFile.h"

namespace ferrule::importer::tflite {

/// All the bytes of `tensor`, whose stored elements are `values`.
std::string densify(const file::Sparsity &layout, const Tensor &tensor, llvm::StringRef values);

} // namespace ferrule::importer::tflite
