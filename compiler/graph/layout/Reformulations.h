// Other ways to write a product, which let it read its operands as they lie.
#pragma once

#include "ir/NN.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace ferrule {

/// `op` as a reduction whose innermost loop is the depth.
mlir::linalg::GenericOp createDotProducts(mlir::OpBuilder &builder, nn::MatmulOp op);

/// Takes the bias from `conv`, which is channels-first, and adds it to the result.
mlir::Value addBiasAfter(mlir::OpBuilder &builder, nn::ConvOp conv);

/// Lets the matmuls after `op` read dimensions `written` flattened in the order `actual`.
void permuteWeightRows(mlir::OpBuilder &builder, mlir::tensor::CollapseShapeOp op,
                       llvm::ArrayRef<int64_t> written, llvm::ArrayRef<int64_t> actual);

} // namespace ferrule
