// A quantised convolution or matmul and the rounding after it, as one call of the MMA.
#pragma once

#include "graph/quantize/ScaledSum.h"
#include "ir/Constants.h"
#include "target/c7x/MmaGeometry.h"
#include "target/c7x/MmaScaling.h"

#include "llvm/Support/Error.h"

namespace ferrule {

/// The MMA's arithmetic: the product is exact, and the shift rounds ties upward. The extras of `op`
/// are the scale and the shift; without them the shift is `kProductShift`.
void buildMmaEpilogue(nn::AccumulatingOpInterface op, mlir::Type accumulator, mlir::Type result);

/// The elements of `tensor` at the largest symbolic dimensions.
int64_t largestCount(mlir::OpBuilder &builder, mlir::Value tensor);

class MmaLayer {
public:
  /// The error says why the MMA cannot take `op`. Nothing is changed.
  static llvm::Expected<MmaLayer> match(nn::AccumulatingOpInterface op);

  /// Builds the call on an input of rank 4 that has the geometry's channels and signed elements.
  /// Its padding reads as zero. The result has `height` by `width` pixels.
  mlir::Value buildCall(mlir::OpBuilder &builder, mlir::Value input, nn::Layout layout,
                        llvm::ArrayRef<int64_t> pads, int64_t height, int64_t width) const;

  nn::AccumulatingOpInterface op;
  /// The elementwise operation that rounds the sums.
  mlir::linalg::GenericOp rounding;
  ConvGeometry source;
  MmaGeometry mma;
  unsigned bits = 0;
  /// Both as signed integers: an unsigned tensor has its top bit flipped.
  int64_t inputZeroPoint = 0;
  nn::Saturation output{};
  bool isOutputUnsigned = false;

private:
  llvm::Error matchOperands();
  llvm::Error matchGeometry();
  llvm::Error matchRounding();
  llvm::Error scaleChannels(const ScaledSum &form);
  /// Calls `visit(input channel in the group, row, column, weight)` for one output channel.
  template <typename Visit> void forEachWeight(int64_t channel, Visit visit) const;
  mlir::Value buildWeights(mlir::OpBuilder &builder, mlir::Location loc) const;

  mlir::Value weights, bias;
  ConstantData weightData;
  std::array<int64_t, 2> dilations{1, 1};
  llvm::SmallVector<MmaChannel> channels;
};

} // namespace ferrule
