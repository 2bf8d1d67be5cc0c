// The passes of the calling convention. Passes.td documents each.
#pragma once

#include "dialect/Loop.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "abi/Passes.h.inc"
} // namespace ferrule
