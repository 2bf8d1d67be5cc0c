// Hand-written loop IR may mark its trailing arguments `ferrule.output` in place of a signature.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace ferrule {

/// Writes the signature that the marks and the entry function's types imply. A pass that changes
/// those types calls it first. A failure is reported at the function.
mlir::LogicalResult pinSignature(mlir::ModuleOp module);

} // namespace ferrule
