// Rewrites layers as the one loop over rows that a schedule describes.
#pragma once

#include "loop/tile/RowSchedule.h"

namespace ferrule {

/// `shrunk` are the results that nothing else reads. Each becomes a window that slides down its
/// image; the others are written whole.
///
/// Threads share the last stage's rows as `strips`, each with windows of its own, so the rows where
/// strips meet are computed twice. With more than one, every other result must be shrunk.
loop::ScopeOp emitRowLoop(llvm::ArrayRef<const RowLayer *> layers, const RowSchedule &schedule,
                          llvm::ArrayRef<mlir::Value> shrunk, int64_t strips = 1);

} // namespace ferrule
