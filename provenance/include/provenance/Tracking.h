// Mutation tracking for a tool built on MlirOptMain.
#pragma once

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace provenance {

/// Adds the `--mlir-print-ir-mutations-*`, `--mlir-print-op-mutations` and `--mlir-mutations-*`
/// options. If one is given, every context made from `registry` tracks its passes: it runs them on
/// one thread, and uses its action handler for that.
void registerMutationTracking(mlir::DialectRegistry &registry);

} // namespace provenance
