// What the passes that move data through fast memory share.
#pragma once

#include "loop/support/LayerBuffer.h"
#include "loop/support/View.h"
#include "target/Target.h"

namespace ferrule {

/// The elements from the first of `view` to its last, gaps included. Null if that is symbolic.
std::optional<int64_t> spanOf(const View &view);

/// Transfers `source`, whose span is static, to a new buffer in fast memory, and waits. A transfer
/// is contiguous, so it takes the gaps of a strided view along, and the strides stay.
View fetch(LoopBuilder &b, const View &source, const FastMemory &memory);

/// The bytes at the start of fast memory that no buffer takes, for calls to read ahead into.
int64_t fastMemoryGuard(mlir::ModuleOp module, const FastMemory &memory);

} // namespace ferrule
