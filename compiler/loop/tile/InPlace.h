// Finds where a layer can write its result over a buffer that it reads.
#pragma once

#include "loop/tile/RowSchedule.h"
#include "target/Target.h"

namespace ferrule {

/// `result` and `source` are allocations.
struct Overwrite {
  mlir::Value result, source;
  /// How many bytes earlier the result must start. If null, the two can be one buffer.
  std::optional<int64_t> lead;
};

/// For a layer that ends by combining elements, as a sum does: each buffer that it reads only where
/// it then writes.
llvm::SmallVector<Overwrite> elementOverwrites(mlir::Operation *layer, const Target &target);

/// For a loop over rows: each buffer that it only reads, with the lead that keeps the last stage
/// behind all its readers. That is a row or two for a depthwise convolution.
llvm::SmallVector<Overwrite> rowOverwrites(const RowSchedule &schedule);

} // namespace ferrule
