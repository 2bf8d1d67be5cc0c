// C for types, constants, indices and arithmetic.
#pragma once

#include "mlir/IR/AffineExpr.h"
#include "mlir/IR/Operation.h"

namespace ferrule {

/// The text of a value: a name, a literal or something in parentheses.
using ValueText = llvm::function_ref<std::string(mlir::Value)>;

/// Empty for a type that C99 cannot hold.
std::string cType(mlir::Type type);

/// Empty for a constant that is neither a scalar, a splat nor the numbers of the lanes.
std::string cConstant(mlir::Attribute constant);

/// An expression with no outer parentheses.
std::string cIndex(mlir::AffineExpr expr, unsigned numDims, mlir::ValueRange operands,
                   ValueText text);

/// The result of an `arith`, `math`, `vector` or scalar `nn` operation, or empty if it has no C.
/// With `useLibm`, transcendental functions on scalars come from the C library.
std::string cArithmetic(mlir::Operation *op, ValueText text, bool useLibm);

/// The suffix of the function that moves a `vector` from or to `buffer`, as in `fr_load_u8`.
std::string accessSuffix(mlir::Value buffer, mlir::VectorType vector, bool isUnsigned);

} // namespace ferrule
