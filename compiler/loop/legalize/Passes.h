// The passes that leave only the types and operations that C has. Passes.td documents each.
#pragma once

#include "ir/Loop.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "loop/legalize/Passes.h.inc"

// The operations without which a pass has nothing to do.
bool hasNarrowFloat(mlir::Operation *op);
bool hasIntrinsicRule(mlir::Operation *op);
bool allocatesWithLayout(mlir::Operation *op);
} // namespace ferrule
