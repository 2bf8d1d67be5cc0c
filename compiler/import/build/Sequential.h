// Builds an `nn.sequential`, so that an algorithm that updates memory step by step reads as it
// would in C.
#pragma once

#include "import/build/Builder.h"

namespace ferrule::importer {

/// A tensor as memory. The caller keeps the subscripts in bounds.
class Array {
public:
  Array(Builder &builder, mlir::Value buffer, DType type)
      : owner(&builder), buffer(buffer), dtype(type) {}

  [[nodiscard]] Scalar load(Scalars subscripts = {}) const;
  void store(Scalars subscripts, const Scalar &value) const;
  /// For rank 0.
  void store(const Scalar &value) const { store({}, value); }
  /// The elements along `axis` that pass through `point`, as an array of rank 1.
  [[nodiscard]] Array line(Scalars point, int64_t axis) const;

private:
  [[nodiscard]] llvm::SmallVector<mlir::Value> locate(Scalars subscripts) const;

  Builder *owner;
  mlir::Value buffer;
  DType dtype;
  /// Empty unless this is a line.
  llvm::SmallVector<Scalar> origin;
  int64_t lineAxis = 0;
};

using Arrays = llvm::ArrayRef<Array>;

/// The statements of an algorithm.
class Steps {
public:
  explicit Steps(Builder &builder) : b(builder) {}

  Array variable(const Scalar &initial);
  /// From `first` up to but not including `last`.
  void forRange(const Scalar &first, const Scalar &last,
                llvm::function_ref<void(const Scalar &)> body);
  /// In row-major order.
  void forEach(llvm::ArrayRef<Dim> shape, llvm::function_ref<void(Scalars)> body);
  void when(const Scalar &condition, llvm::function_ref<void()> body);

private:
  Builder &b;
};

/// A tensor for an algorithm to fill.
Tensor unwritten(Builder &b, DType type, const Shape &shape);

/// Runs `algorithm` on the arrays of `inputs` and then of `outputs`, and gives what the outputs
/// hold afterwards. It may build scalars and statements, but no tensors.
llvm::SmallVector<Tensor, 2> sequential(Builder &b, llvm::StringRef kernel,
                                        llvm::ArrayRef<Tensor> inputs,
                                        llvm::ArrayRef<Tensor> outputs,
                                        llvm::function_ref<void(Steps &, Arrays)> algorithm);

} // namespace ferrule::importer
