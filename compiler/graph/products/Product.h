// A convolution or a matmul in one form, and its sums over bytes that have a zero point.
#pragma once

#include "graph/products/Bytes.h"

namespace ferrule {

class Product {
public:
  /// Null for any other operation, and for one that is fused, offloaded or empty.
  static std::optional<Product> of(mlir::Operation *op);

  [[nodiscard]] nn::AccumulatingOpInterface layer() const { return op; }
  [[nodiscard]] mlir::Value input() const { return op->getOperand(0); }
  [[nodiscard]] mlir::Value weights() const { return op->getOperand(1); }
  [[nodiscard]] mlir::Value bias() const;
  /// The axis of the weights that runs along the output's channels or columns.
  [[nodiscard]] unsigned weightsChannelAxis() const;
  /// The most terms in one sum.
  [[nodiscard]] int64_t depth() const;

  // From an index of the output.

  [[nodiscard]] mlir::AffineMap outputMap() const;
  [[nodiscard]] mlir::AffineMap channelMap() const;
  /// To a first element that its sum reads.
  [[nodiscard]] mlir::AffineMap inputMap() const;
  [[nodiscard]] mlir::AffineMap weightsMap() const;

  /// Whether all the terms of a sum have the same zero point and scale of their input, or weight.
  [[nodiscard]] bool canTakeAsInput(const Bytes &x) const;
  [[nodiscard]] bool canTakeAsWeights(const Bytes &w) const;

  /// The i32 sums of `x`, without its scale, times integer `weights`, plus `bias` unless that is
  /// null. The zero point stays an attribute if it is fixed and `keepsZero`.
  mlir::Value multiply(mlir::OpBuilder &builder, const Bytes &x, mlir::Value weights,
                       mlir::Value bias, bool keepsZero) const;

  /// For each sum, the sum of its inputs alone. The zero point of `x` is fixed.
  MappedValue sumInputs(mlir::OpBuilder &builder, const Bytes &x) const;

private:
  explicit Product(nn::AccumulatingOpInterface op) : op(op) {}

  [[nodiscard]] nn::ConvOp conv() const { return mlir::dyn_cast<nn::ConvOp>(*op); }
  [[nodiscard]] unsigned channelAxis() const;
  [[nodiscard]] mlir::AffineMap batchedMap(mlir::Value operand, unsigned keptFromEnd) const;
  mlir::Operation *cloneOn(mlir::OpBuilder &builder, const Bytes &x, mlir::Value weights,
                           mlir::Value bias, mlir::Value output) const;
  MappedValue sumWeights(mlir::OpBuilder &builder, mlir::Value weights) const;

  nn::AccumulatingOpInterface op;
};

} // namespace ferrule
