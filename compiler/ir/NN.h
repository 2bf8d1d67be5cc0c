// The graph dialect. NN.td documents each operation.
#pragma once

#include "ir/Marks.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace ferrule::nn {

/// The parameters of `nn.round_saturate`.
struct Saturation {
  int64_t zeroPoint, min, max;

  /// The whole range of an integer type.
  static Saturation toType(unsigned bits, bool isUnsigned, int64_t zeroPoint);
  [[nodiscard]] int64_t apply(float value) const;
};

mlir::LogicalResult verifyEpilogue(mlir::Operation *op);

/// The effects of an operation that reads its buffer operands and writes its `outs`.
void addDestinationStyleEffects(
    mlir::Operation *op, llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance> &effects);

} // namespace ferrule::nn

#include "ir/NNDialect.h.inc"
#include "ir/NNEnums.h.inc"
#include "ir/NNInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/NNAttrs.h.inc"
#define GET_OP_CLASSES
#include "ir/NNOps.h.inc"

namespace ferrule::nn {

/// Where each dimension of an image lies.
struct ImageAxes {
  unsigned batch, channel, height, width;

  static ImageAxes of(Layout layout) {
    return layout == Layout::NCHW ? ImageAxes{0, 1, 2, 3} : ImageAxes{0, 3, 1, 2};
  }
};

} // namespace ferrule::nn
