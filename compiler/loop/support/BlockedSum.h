// The loops of a long f32 sum whose error does not grow with its length. analysis/Sums.h says why.
#pragma once

#include "loop/support/View.h"

namespace ferrule {

/// Cuts a box of terms with these `extents` into blocks of at most `blockTerms`, and calls
/// `sumBlock(begins, counts)` in a loop over the blocks. That call must overwrite all of `sums`, a
/// static f32 `memref.alloca`, with the sums of one block. The blocks are added in f64, and
/// afterwards `sums` holds the totals.
void sumInBlocks(LoopBuilder &b, mlir::Value sums, llvm::ArrayRef<Index> extents,
                 int64_t blockTerms,
                 llvm::function_ref<void(llvm::ArrayRef<Index>, llvm::ArrayRef<Index>)> sumBlock);

} // namespace ferrule
