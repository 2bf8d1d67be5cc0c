// The passes that give loop IR the types and operations that a target's C has. Passes.td documents
// each.
#pragma once

#include "dialect/Loop.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "legalize/Passes.h.inc"

// The operations without which a pass has nothing to do.
bool hasNarrowFloat(mlir::Operation *op);
bool hasIntrinsicRule(mlir::Operation *op);
bool allocatesWithLayout(mlir::Operation *op);
} // namespace ferrule
