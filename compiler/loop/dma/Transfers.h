// What the passes that move data through fast memory share.
#pragma once

#include "loop/support/View.h"
#include "target/Target.h"

namespace ferrule {

/// The elements from the first of `view` to its last, gaps included. Null if that is symbolic.
std::optional<int64_t> spanOf(const View &view);

/// A buffer for the layer around the builder, declared ahead of that layer.
mlir::Value allocateForLayer(LoopBuilder &b, llvm::StringRef name, mlir::Type element,
                             llvm::ArrayRef<int64_t> shape);

/// The bytes at the start of fast memory that no buffer takes, for calls to read ahead into.
int64_t fastMemoryGuard(mlir::ModuleOp module, const FastMemory &memory);

} // namespace ferrule
