// The graph passes for TI's C7x and its firmware. Passes.td documents each.
#pragma once

#include "dialect/NN.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "c7x/Passes.h.inc"
} // namespace ferrule
