// The passes that bring every sum of products into a form that has a kernel. Passes.td documents
// each.
#pragma once

#include "ir/NN.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "graph/products/Passes.h.inc"
} // namespace ferrule
