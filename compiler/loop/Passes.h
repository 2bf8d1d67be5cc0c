// The passes on loop IR. Passes.td documents each.
#pragma once

#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "loop/Passes.h.inc"
} // namespace ferrule
