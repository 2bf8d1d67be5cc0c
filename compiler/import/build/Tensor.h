// A tensor of the model during import.
#pragma once

#include "import/build/DType.h"
#include "import/build/SizeConditions.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace ferrule::importer {

using Integers = llvm::SmallVector<int64_t, 4>;

/// Exactly one of `value` and `elements` is set. A constant has no operation until a node uses it.
///
/// A model's other values exist only during import, and set neither: a sequence is a list of
/// tensors, and an optional is its content or else absent. No `Builder` method takes them.
struct Tensor {
  DType type = DType::F32;
  Shape shape;
  mlir::Value value;
  mlir::TypedAttr elements;
  std::shared_ptr<const llvm::SmallVector<Tensor, 0>> items;
  bool isAbsent = false;
  /// For a sequence whose length a run decides, the `Packing::axis`. `items` are then its parts.
  std::optional<int64_t> packedAxis;

  static Tensor sequence(DType type, llvm::ArrayRef<Tensor> items);
  [[nodiscard]] bool isTensor() const { return !items && !isAbsent; }
  [[nodiscard]] int64_t rank() const { return std::ssize(shape); }
  [[nodiscard]] Dim size() const { return product(shape); }
  [[nodiscard]] bool isEmpty() const { return size().constant() == 0; }
  [[nodiscard]] bool hasOneElement() const { return size().constant() == 1; }
};

/// Refuses a shape that must be negative or is beyond the limits.
mlir::RankedTensorType tensorType(DType type, const Shape &shape, mlir::MLIRContext *context);

/// Refuses a symbolic size, calling it `what`.
int64_t fixedSize(const Dim &size, llvm::StringRef what);

/// An axis that may count from the end, as one in `[0, rank)`.
int64_t normalizeAxis(int64_t axis, int64_t rank);
/// Keeps their order, and refuses a repeat.
Integers normalizeAxes(llvm::ArrayRef<int64_t> axes, int64_t rank);
/// `first` up to but not including `last`.
Integers axisRange(int64_t first, int64_t last);

/// NumPy's rule, but a symbolic size does not broadcast unless it can only be 1: it must equal the
/// other. Give the operands to `Builder::conform`.
Shape broadcastShapes(const Shape &a, const Shape &b);

} // namespace ferrule::importer
