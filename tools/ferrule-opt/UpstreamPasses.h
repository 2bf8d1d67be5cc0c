#pragma once

#include "mlir/IR/DialectRegistry.h"

namespace ferrule {

/// Registers MLIR's own passes on the dialects that Ferrule uses, and what those passes need.
void registerUpstreamPasses(mlir::DialectRegistry &registry);

} // namespace ferrule
