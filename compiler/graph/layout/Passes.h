// The passes that choose how tensors lie in memory. Passes.td documents each.
#pragma once

#include "ir/NN.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "graph/layout/Passes.h.inc"
} // namespace ferrule
