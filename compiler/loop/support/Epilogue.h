// Carries an operation's epilogue into the tiles and loops that replace it.
#pragma once

#include "ir/Loop.h"
#include "loop/support/View.h"

namespace ferrule {

/// The extra operands of `op`, each broadcast to the shape of its output.
llvm::SmallVector<View> extraViews(LoopBuilder &b, nn::AccumulatingOpInterface op);

/// The zero points of the weights of `matmul` as a constant buffer, or a null view if it has none.
View weightZeroPoints(LoopBuilder &b, nn::MatmulOp matmul);

/// Gives `tile` the epilogue of `op`, reading `extras`, and the same meaning of its input.
void copyEpilogue(LoopBuilder &b, nn::AccumulatingOpInterface op, loop::TileOp tile,
                  llvm::ArrayRef<View> extras);

/// A copy of `conv` on parts of its operands. The `extras` have the shape of `output`.
nn::ConvOp cloneOnto(LoopBuilder &b, nn::ConvOp conv, mlir::Value input, mlir::Value output,
                     llvm::ArrayRef<mlir::Value> extras);

/// The output element of `op` at `position`, given its accumulator.
mlir::Value applyEpilogue(LoopBuilder &b, nn::AccumulatingOpInterface op, mlir::Value accumulator,
                          llvm::ArrayRef<View> extras, llvm::ArrayRef<Index> position);

/// Changes the `kernel` that the manifest gives for the layer around `op`.
void renameKernel(mlir::Operation *op, llvm::StringRef kernel);

} // namespace ferrule
