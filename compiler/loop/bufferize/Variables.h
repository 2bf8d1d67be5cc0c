// Tensors that are handed from one run, iteration or branch to the next, as buffers of their own.
//
// Upstream would have control flow yield buffers, which a static plan cannot place. Instead each
// such tensor gets one buffer, its variable, which the code may update in place and which is
// assigned at the end of the block:
//
//   %r = scf.for iter_args(%h = %init) {         copy %init to %v
//     scf.yield f(%h)                      ->    scf.for { copy f(to_tensor %v) to %v }
//   }                                            %r = to_tensor %v
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace ferrule {

class Variables {
public:
  /// Before bufferization: makes each branch and loop of the model yield nothing.
  void lowerControlFlow(mlir::func::FuncOp entry);

  /// Before bufferization: assigns tensors to variables, all at once, at the end of `block`.
  void assignAtEnd(mlir::Block &block, mlir::ValueRange tensors, mlir::ValueRange variables);

  /// After bufferization: drops the assignments of what was updated in place, and saves each value
  /// that lies in a variable before any is overwritten.
  void finish();

private:
  llvm::SmallVector<std::pair<mlir::Block *, llvm::SmallVector<mlir::Value>>> assignments;
};

} // namespace ferrule
