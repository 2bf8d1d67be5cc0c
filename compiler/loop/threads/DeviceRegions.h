// Which code runs on the device.
#pragma once

#include "ir/Loop.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace ferrule {

constexpr llvm::StringLiteral kHostSide = "host", kDeviceSide = "device", kBothSides = "both";

inline bool isDeviceRegion(mlir::Operation *op) {
  return llvm::isa<loop::DeviceOp, loop::RangesOp, mlir::scf::ParallelOp>(op);
}

inline bool isInDeviceRegion(mlir::Operation *op) {
  while ((op = op->getParentOp()))
    if (isDeviceRegion(op))
      return true;
  return false;
}

/// Also true in a function that `bind-target` has found to be the device's.
inline bool runsOnDevice(mlir::Operation *op) {
  auto function = op->getParentOfType<mlir::func::FuncOp>();
  auto side = function ? mark::kSide.of(function) : nullptr;
  return (side && side == kDeviceSide) || isInDeviceRegion(op);
}

} // namespace ferrule
