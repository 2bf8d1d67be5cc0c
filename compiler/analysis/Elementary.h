// The functions whose vector forms are in kernels/ferrule_elementary.h.
#pragma once

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace ferrule {

inline bool isElementaryFunction(mlir::Operation *op) {
  using namespace mlir::math;
  return llvm::isa<LogOp, Log1pOp, ExpM1Op, SinOp, CosOp, TanOp, AsinOp, AcosOp, AtanOp, SinhOp,
                   CoshOp, AsinhOp, AcoshOp, AtanhOp, PowFOp, mlir::arith::RemFOp>(op);
}

} // namespace ferrule
