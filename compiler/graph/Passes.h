// The passes on graph IR. Passes.td documents each.
#pragma once

#include "mlir/Pass/Pass.h"

namespace ferrule {

/// The operator of the source that `fold-preprocessing` gives its operations.
constexpr llvm::StringLiteral kPreprocessOperator = "Preprocess";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "graph/Passes.h.inc"
} // namespace ferrule
