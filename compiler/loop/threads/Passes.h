// The passes that divide work between the host and the device. Passes.td documents each.
#pragma once

#include "ir/Loop.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "loop/threads/Passes.h.inc"

// The operations without which a pass has nothing to do.
bool isShareableReduction(mlir::Operation *op);
bool reducesAcrossWorkers(mlir::Operation *op);
} // namespace ferrule
