// Sizes as expressions of the model's bounded symbolic dimensions.
#pragma once

#include "mlir/IR/Builders.h"

namespace ferrule {

/// The size of each dimension of a tensor or buffer, traced back to the entry function's index
/// arguments so that it keeps no tensor alive.
llvm::SmallVector<mlir::OpFoldResult> sizesOf(mlir::OpBuilder &builder, mlir::Location loc,
                                              mlir::Value shaped);

/// A `tensor.empty` with the shape of `like`.
mlir::Value emptyLike(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value like,
                      mlir::Type elementType);

/// Inclusive bounds.
struct Interval {
  int64_t min, max;
};

/// Bounds on an index, from interval arithmetic over the symbolic dimensions and loop bounds that
/// it depends on. Null where it depends on anything else or may overflow.
std::optional<Interval> boundsOf(mlir::OpFoldResult index);
std::optional<Interval> boundsOf(mlir::AffineExpr expr, unsigned numDims,
                                 mlir::ValueRange operands);

/// An expression that is never below `expr`, or with `greatest` false never above it. `ofSymbol`
/// gives the same for each symbol. The factors of a product of symbols must not be negative.
mlir::AffineExpr extremeOf(mlir::AffineExpr expr, bool greatest,
                           llvm::function_ref<mlir::AffineExpr(unsigned, bool)> ofSymbol);

/// Records bounds on an index argument of a function, for `boundsOf` to find.
void setArgumentBounds(mlir::BlockArgument argument, Interval bounds);

} // namespace ferrule
