// The passes that turn Q/DQ into integer layers. Passes.td documents each.
#pragma once

#include "ir/NN.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "graph/quantize/Passes.h.inc"
} // namespace ferrule
