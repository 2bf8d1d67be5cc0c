#pragma once

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace ferrule {

/// Our dialects and the upstream ones that we use, with the interface models that our passes need.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace ferrule
