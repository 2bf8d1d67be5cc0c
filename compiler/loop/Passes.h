// The passes on loop IR. Passes.td documents each.
#pragma once

#include "dialect/Loop.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "loop/Passes.h.inc"
} // namespace ferrule
