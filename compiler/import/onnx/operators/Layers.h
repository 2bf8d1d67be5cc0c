// The operators that others are built from. Each reads its attributes from `node`, and takes its
// operands as arguments so that a quantised form can pass them dequantised.
#pragma once

#include "import/onnx/Node.h"

namespace ferrule::importer {

Tensor convolution(Node &node, const Tensor &x, const Tensor &weights,
                   const std::optional<Tensor> &bias);

/// The type for the operands of `ConvInteger` or `MatMulInteger` less their zero points: i16 for
/// bytes in sums of at most `most` terms, and otherwise i32, whose sums may wrap.
DType centredType(Node &node, const Dim &terms, int64_t most);

/// NumPy's `matmul`. `bias` has one element for each column.
Tensor matmul(Builder &builder, Tensor a, Tensor b, const std::optional<Tensor> &bias = {});
Tensor gemm(Node &node, Tensor a, Tensor b, const std::optional<Tensor> &c);

/// Integers that have a scale and a zero point for each `size` indices of `axis`.
struct Blocks {
  Tensor codes, scales, zeroPoints;
  int64_t axis, size;
  /// Whether the model lets a product with them quantise its other factor.
  bool allowsQuantizedInput = false;
};
/// The zero points may have any type.
Tensor dequantizeBlocks(Builder &builder, const Blocks &blocks);

Tensor averagePool(Node &node, const Tensor &x);
/// Both keep the spatial axes, with size 1.
Tensor globalAveragePool(Builder &builder, const Tensor &x);
Tensor globalMaxPool(Builder &builder, const Tensor &x);

/// These drop the reduced axes.
Tensor reduceSum(Builder &builder, const Tensor &x, llvm::ArrayRef<int64_t> axes);
Tensor reduceMax(Builder &builder, const Tensor &x, llvm::ArrayRef<int64_t> axes);
Tensor reduceMean(Builder &builder, const Tensor &x, llvm::ArrayRef<int64_t> axes);
/// The result of a reduction, lined up with the tensor that it came from.
Operand alongKeptAxes(const Tensor &reduced, llvm::ArrayRef<int64_t> axes);
/// `shape` with size 1 at `axes`.
Shape withUnitAxes(Shape shape, llvm::ArrayRef<int64_t> axes);
/// How many elements a reduction of `axes` combines.
Dim countAlong(const Shape &shape, llvm::ArrayRef<int64_t> axes);
/// The type in which to combine so many elements one by one. A plain sum needs none of its own,
/// since `split-long-sums` keeps it accurate.
DType accumulatorFor(DType type, const Dim &terms);

Tensor softmax(Builder &builder, const Tensor &x, llvm::ArrayRef<int64_t> axes);
Tensor logSoftmax(Builder &builder, const Tensor &x, llvm::ArrayRef<int64_t> axes);

/// Keys' cubic filter with the coefficient `a`, at a distance that is not negative.
Scalar cubicWeight(const Scalar &distance, double a);

} // namespace ferrule::importer
