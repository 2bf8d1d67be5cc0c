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

  [[nodiscard]] DType type() const { return dtype; }

private:
  friend class Steps;

  [[nodiscard]] llvm::SmallVector<mlir::Value> locate(Scalars subscripts) const;

  Builder *owner;
  mlir::Value buffer;
  DType dtype;
  /// Empty unless this is a line.
  llvm::SmallVector<Scalar> origin;
  int64_t lineAxis = 0;
};

/// An algorithm. Declare its arrays, build its statements in `run`, then ask for its results.
class Steps {
public:
  explicit Steps(Builder &builder) : b(builder) {}

  Array input(const Tensor &tensor);
  /// An array that the algorithm updates, which starts as `initial`.
  Array output(const Tensor &initial);
  /// An array that starts unwritten.
  Array output(DType type, const Shape &shape);

  /// `algorithm` may build scalars and statements, but no tensors. `kernel` names the layer.
  void run(llvm::StringRef kernel, llvm::function_ref<void()> algorithm);
  /// What an output holds after `run`.
  [[nodiscard]] const Tensor &result(const Array &output) const;

  // Statements.

  Array variable(const Scalar &initial);
  /// From `first` up to but not including `last`.
  void forRange(const Scalar &first, const Scalar &last,
                llvm::function_ref<void(const Scalar &)> body);
  /// In row-major order.
  void forEach(llvm::ArrayRef<Dim> shape, llvm::function_ref<void(Scalars)> body);
  /// The same, where no point of the last dimension reads or writes what another writes, so that
  /// they can run as a vector. `body` declares no variable.
  void forEachAtOnce(llvm::ArrayRef<Dim> shape, llvm::function_ref<void(Scalars)> body);
  /// The same for `forRange`.
  void forRangeAtOnce(const Scalar &first, const Scalar &last,
                      llvm::function_ref<void(const Scalar &)> body);
  void when(const Scalar &condition, llvm::function_ref<void()> body);

private:
  Array addArray(size_t position, const Tensor &tensor);

  Builder &b;
  /// Its arguments are the inputs' arrays, then the outputs'.
  std::unique_ptr<mlir::Block> block = std::make_unique<mlir::Block>();
  llvm::SmallVector<Tensor, 2> inputs, outputs;
};

} // namespace ferrule::importer
