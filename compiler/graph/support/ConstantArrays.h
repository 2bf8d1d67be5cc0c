// Reading, rearranging and writing the elements of constant tensors, with no attribute per element.
#pragma once

#include "evaluate/KnownTensor.h"

namespace ferrule {

/// Whether `value` is a constant, or the dequantize of one.
bool isConstantOrDequantized(mlir::Value value);

/// The elements of a value that `isConstantOrDequantized`, as numbers.
std::vector<double> numbersOf(mlir::Value value);

/// The one value of all elements of a constant or a fill, or null.
mlir::TypedAttr uniformElement(mlir::Value tensor);

mlir::Value createConstantOfNumbers(mlir::OpBuilder &builder, mlir::Location loc,
                                    mlir::ShapedType type, llvm::ArrayRef<double> numbers);

/// Dimension `i` of the result is dimension `permutation[i]` of `constant`.
mlir::Value transposeConstant(mlir::OpBuilder &builder, mlir::Value constant,
                              llvm::ArrayRef<int64_t> permutation);

/// Index `i` along `axis` of the result is index `indices[i]` of `constant`.
mlir::Value gatherConstant(mlir::OpBuilder &builder, mlir::Value constant, unsigned axis,
                           llvm::ArrayRef<int64_t> indices);

} // namespace ferrule
