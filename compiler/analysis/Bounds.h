// Bounds on the integers in the IR.
//
// All that is known starts from the signature's dimensions, a loop's limits, or an argument's
// recorded bounds, and `boundsOf` is the one reader of those. The other queries build on it.
#pragma once

#include "analysis/Interval.h"

#include "mlir/IR/OpDefinition.h"

namespace ferrule {

/// Bounds on an index, from interval arithmetic over the symbolic dimensions and loop bounds that
/// it depends on. Null where it depends on anything else or may overflow.
std::optional<Interval> boundsOf(mlir::OpFoldResult index);
std::optional<Interval> boundsOf(mlir::AffineExpr expr, unsigned numDims,
                                 mlir::ValueRange operands);

/// Signed bounds on a scalar integer or index; at worst those of its type. Where `boundsOf` has no
/// answer, MLIR's range inference carries on through arithmetic that may wrap.
Interval rangeOf(mlir::Value value);

/// `extremeOf` for an index, over the entry function's dimensions. `boundsOf` must know the index.
mlir::AffineExpr extremeOverDims(mlir::Value index, bool greatest);

/// Records bounds on an index argument of a function, for `boundsOf` to find.
void setArgumentBounds(mlir::BlockArgument argument, Interval bounds);

/// The value of a constant, or of a splat, that is positive as a signed number.
std::optional<int64_t> positiveConstant(mlir::Value value);

} // namespace ferrule
