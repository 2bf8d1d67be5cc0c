// The type, scales and zero points of a quantize or a dequantize, without its operand.
#pragma once

#include "ir/NN.h"

namespace ferrule {

struct QuantizationParameters {
  mlir::IntegerType type;
  bool isUnsigned;
  /// Null wherever all channels agree, however the operation spells them.
  std::optional<int64_t> axis;
  llvm::SmallVector<float, 1> scales;
  llvm::SmallVector<int64_t, 1> zeroPoints;

  static QuantizationParameters of(nn::QuantizeOp op);
  static QuantizationParameters of(nn::DequantizeOp op);
  bool operator==(const QuantizationParameters &) const = default;

  /// The type's range, and the first channel's zero point.
  [[nodiscard]] nn::Saturation saturation() const;
  /// Parameters along `newAxis`, whose channel `i` is channel `channels[i]` of these.
  [[nodiscard]] QuantizationParameters select(int64_t newAxis,
                                              llvm::ArrayRef<int64_t> channels) const;

  mlir::Value quantize(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value reals) const;
  mlir::Value dequantize(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value integers) const;
};

} // namespace ferrule
