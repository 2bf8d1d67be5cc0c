#include "ir/NN.h"
#include "ir/Sequential.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "ir/NNDialect.cpp.inc"
#include "ir/NNEnums.cpp.inc"
#include "ir/NNInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/NNAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "ir/NNOps.cpp.inc"
#define GET_OP_CLASSES
#include "ir/Sequential.cpp.inc"

void ferrule::nn::NNDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/NNOps.cpp.inc"
      >();
  addOperations<SequentialOp>();
  addAttributes<BlockFormatAttr>();
}

mlir::Operation *ferrule::nn::NNDialect::materializeConstant(mlir::OpBuilder &builder,
                                                             mlir::Attribute value, mlir::Type type,
                                                             mlir::Location loc) {
  return mlir::arith::ConstantOp::materialize(builder, value, type, loc);
}
