// A model's signature as its C callers see it: names, types and bounds.
#pragma once

#include "dialect/Signature.h"
#include "dialect/Sizes.h"

namespace ferrule {

struct DataType {
  /// As in `TensorInfo::dtype`.
  llvm::StringLiteral name;
  /// NumPy's name, which the manifest uses. Its upper case follows `FERRULE_` in the C constant.
  llvm::StringLiteral longName;
  llvm::StringLiteral cType;
  int64_t bytes;
};

struct InterfaceDim {
  SymbolicDim dim;
  std::string cName;
  /// The first input, and its axis, whose extent is this dimension.
  size_t input, axis;
};

struct InterfaceTensor {
  TensorInfo info;
  std::string cName;
  const DataType *type;
  /// Of each extent.
  llvm::SmallVector<Interval> bounds;
  int64_t maxElements;
};

/// Its C names are distinct, are no keywords, and differ in more than case.
struct Interface {
  /// Fails with a diagnostic at `loc` for a signature that the C ABI cannot carry.
  static mlir::FailureOr<Interface> of(const Signature &signature, llvm::StringRef prefix,
                                       mlir::Location loc);

  /// An extent as a C expression over the dimensions' C names.
  [[nodiscard]] std::string toC(mlir::AffineExpr extent) const;
  /// An extent for people, over the dimensions' own names. `//` rounds down.
  [[nodiscard]] std::string toText(mlir::AffineExpr extent) const;

  llvm::SmallVector<InterfaceDim> dims;
  llvm::SmallVector<InterfaceTensor, 2> inputs, outputs;
};

} // namespace ferrule
