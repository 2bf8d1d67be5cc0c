// The passes that plan the arena and give each layer a function. Passes.td documents each.
#pragma once

#include "ir/Loop.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ferrule {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "loop/storage/Passes.h.inc"
} // namespace ferrule
