// In which turn of one loop each of several layers computes each row of its image, and how many
// rows of each result must be kept meanwhile. Images are channels-last.
#pragma once

#include "ir/Loop.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/MapVector.h"

namespace ferrule {

/// An operand of a stage, as `[batch, rows, columns, channels]` in its root buffer.
struct ImageAccess {
  unsigned operand;
  mlir::Value root;
  int64_t offset;
  llvm::SmallVector<int64_t, 4> sizes, strides;
  /// Row `y` of the stage touches `reach` rows from `y * step` on.
  int64_t step = 1, reach = 1;

  [[nodiscard]] int64_t rowLength() const { return strides[1]; }
  /// The row of the root that it starts in.
  [[nodiscard]] int64_t top() const { return offset / rowLength(); }
};

/// An operation that can run a row at a time.
struct RowStage {
  mlir::Operation *op;
  llvm::SmallVector<ImageAccess, 3> reads;
  ImageAccess write;
  int64_t rows;
  /// It is a pool that adds up its whole input. Its rows are the input's, and it writes at the end.
  bool sumsImage = false;
};

/// A layer whose operations are stages, and fills of the padding that they read.
struct RowLayer {
  loop::ScopeOp scope;
  llvm::SmallVector<RowStage, 2> stages;
  llvm::SmallVector<mlir::linalg::FillOp> fills;

  static std::optional<RowLayer> of(mlir::Operation *op);
};

/// Row `y` is due at the time `y * period + delay`. The delay is a multiple of the period.
struct Pace {
  int64_t period = 0, delay = 0;
  /// The first row that row 0 of the last stage depends on, which may lie in the padding.
  int64_t firstNeeded = 0;
};

/// A result that a later stage of the loop reads. Its rows are the root buffer's, padding included.
struct RowWindow {
  Pace pace;
  int64_t rowLength = 0;
  /// The rows to keep, which end at the newest.
  int64_t height = 0;

  /// When a stage at `reader` computes its row 0, the newest row here is this one.
  [[nodiscard]] int64_t newestFor(const Pace &reader) const {
    return llvm::divideFloorSigned(reader.delay - pace.delay, pace.period);
  }
};

struct RowSchedule {
  llvm::SmallVector<const RowStage *> stages;
  llvm::SmallVector<Pace> paces;
  llvm::MapVector<mlir::Value, RowWindow> windows;
  /// A turn at the time `t` computes the rows that are due after `t - span`, and by `t`.
  int64_t span = 1;

  /// Each row is computed as late as its readers allow. A turn takes `band` rows of the last stage,
  /// or with none, at most one row of any. Null if the stages cannot keep pace with one another.
  static std::optional<RowSchedule> of(llvm::ArrayRef<const RowLayer *> layers,
                                       std::optional<int64_t> band = std::nullopt);

  /// The rows that a stage at `pace` computes at a time.
  [[nodiscard]] int64_t bandOf(const Pace &pace) const {
    return std::max<int64_t>(span / pace.period, 1);
  }
  [[nodiscard]] int64_t batch() const { return stages.back()->write.sizes[0]; }
};

} // namespace ferrule
