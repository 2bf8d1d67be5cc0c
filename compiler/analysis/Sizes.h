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

} // namespace ferrule
