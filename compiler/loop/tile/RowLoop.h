// Rewrites layers as the one loop over rows that a schedule describes.
#pragma once

#include "loop/tile/RowSchedule.h"

namespace ferrule {

/// `shrunk` are the results that nothing else reads. Each becomes a window that slides down its
/// image; the others are written whole.
void emitRowLoop(llvm::ArrayRef<const RowLayer *> layers, const RowSchedule &schedule,
                 llvm::ArrayRef<mlir::Value> shrunk);

} // namespace ferrule
