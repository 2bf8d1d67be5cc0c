// The passes on graph IR. Passes.td documents each.
#pragma once

#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "graph/Passes.h.inc"
} // namespace ferrule
