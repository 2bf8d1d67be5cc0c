// Prints the functions of a lowered module as C99.
//
// The subset it takes: `func` calls without results, `scf.for` and `scf.if`, `affine.apply`, `min`
// and `max`, `arith` and `math` on scalars and on the target's vectors, loads and stores of
// one-dimensional buffers, copies and byte fills of contiguous runs, and what is left of the `loop`
// dialect once tiles are dispatched and scopes outlined.
#pragma once

#include "emit/Program.h"

namespace ferrule {

/// Fills in `code`, `lineSources` and each layer's `function`. `globalOffsets` says where each
/// global lies in the weights.
mlir::LogicalResult printFunctions(mlir::ModuleOp module, llvm::StringRef prefix,
                                   const llvm::StringMap<int64_t> &globalOffsets, Program &program);

} // namespace ferrule
