// Scratch memory for one layer.
#pragma once

#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace ferrule {

/// A buffer for the layer around the builder, declared ahead of that layer.
inline mlir::Value allocateForLayer(LoopBuilder &b, llvm::StringRef name, mlir::Type element,
                                    llvm::ArrayRef<int64_t> shape) {
  mlir::Operation *layer = b.getInsertionPoint() == b.getInsertionBlock()->end()
                               ? b.getInsertionBlock()->getParentOp()
                               : &*b.getInsertionPoint();
  while (!mlir::isa<mlir::func::FuncOp>(layer->getParentOp()))
    layer = layer->getParentOp();
  mlir::OpBuilder ahead(layer);
  auto alloc =
      mlir::memref::AllocOp::create(ahead, b.getLoc(), mlir::MemRefType::get(shape, element));
  setNameHint(alloc, name);
  return alloc;
}

} // namespace ferrule
