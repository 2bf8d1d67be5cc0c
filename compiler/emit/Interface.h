// A model's signature as its C callers see it: names, types and bounds.
#pragma once

#include "analysis/Interval.h"
#include "analysis/Signature.h"
#include "ferrule_element_types.h"

namespace ferrule {

struct InterfaceDim {
  SymbolicDim dim;
  std::string cName;
  /// The first input, and its axis, whose extent is this dimension. A room has its number as both.
  size_t input, axis;
};

struct InterfaceTensor {
  TensorInfo info;
  std::string cName;
  const ElementType *type;
  /// Of each extent.
  llvm::SmallVector<Interval> bounds;
  int64_t maxElements;
  /// Whether a dimension that has no bound leaves its size open.
  bool isUnbounded = false;
  /// For a state: where it lies in the state block.
  int64_t offset = 0;
};

/// Its C names are distinct, are no keywords, and differ in more than case.
struct Interface {
  /// Fails with a diagnostic at `loc` for a signature that the C ABI cannot carry. Among several
  /// entry points, `sharedStates` are those of them all, in the order of the state block.
  static mlir::FailureOr<Interface> of(const Signature &signature, llvm::StringRef prefix,
                                       mlir::Location loc, llvm::ArrayRef<TensorInfo> sharedStates);

  /// An extent as a C expression over the dimensions' C names.
  [[nodiscard]] std::string toC(mlir::AffineExpr extent) const;
  /// An extent for people, over the dimensions' own names. `//` rounds down.
  [[nodiscard]] std::string toText(mlir::AffineExpr extent) const;

  /// The greatest that an extent can be whatever the data, over the dimensions alone.
  [[nodiscard]] mlir::AffineExpr capacityOf(mlir::AffineExpr extent) const;

  llvm::SmallVector<InterfaceDim> dims;
  llvm::SmallVector<DataSize> dataSizes;
  llvm::SmallVector<SizeCondition, 0> conditions;
  llvm::SmallVector<InterfaceTensor, 2> inputs, outputs, states;
  int64_t stateBytes = 0;
  /// What the run passes to the program after its context, as C.
  std::vector<std::string> arguments;
};

} // namespace ferrule
