// The sums that other operators are built from.
#pragma once

#include "import/tflite/operators/IntegerMath.h"

namespace ferrule::importer::tflite {

/// `[..., M, K]` times `[..., K, N]`, plus a bias `[N]`. The input has the result's rank, and the
/// weights that rank or 2. Quantised operands give sums of 32 bits, or of 64 for a 16-bit input.
Tensor multiplyMatrices(Builder &b, const ModelTensor &x, const ModelTensor &weights,
                        const std::optional<Tensor> &bias);

/// The sum over the height and the width of an image, without its zero point.
Tensor sumImage(Builder &b, const ModelTensor &x);

/// Takes the axis of the scales along.
ModelTensor permuted(Builder &b, const ModelTensor &x, llvm::ArrayRef<int64_t> order);

} // namespace ferrule::importer::tflite
