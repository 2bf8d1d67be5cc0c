// The multiply-accumulates that the manifest gives for a layer.
#pragma once

#include "mlir/IR/Operation.h"

namespace ferrule {

/// Those that `op`, on buffers, needs at the largest sizes, or at the least if there are no
/// largest. The zeros between the pixels of a transposed convolution do not count.
int64_t macsOf(mlir::Operation *op);

} // namespace ferrule
