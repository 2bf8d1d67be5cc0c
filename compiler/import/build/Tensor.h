// A tensor of the model during import.
#pragma once

#include "import/build/DType.h"
#include "import/build/Dim.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace ferrule::importer {

using Integers = llvm::SmallVector<int64_t, 4>;

/// Exactly one of `value` and `elements` is set. A constant has no operation until a node uses it.
struct Tensor {
  DType type = DType::F32;
  Shape shape;
  mlir::Value value;
  mlir::TypedAttr elements;

  [[nodiscard]] int64_t rank() const { return std::ssize(shape); }
  [[nodiscard]] Dim size() const { return product(shape); }
  [[nodiscard]] bool isEmpty() const { return size().constant() == 0; }
  [[nodiscard]] bool hasOneElement() const { return size().constant() == 1; }
};

/// Refuses a shape that may be negative or is beyond the limits.
mlir::RankedTensorType tensorType(DType type, const Shape &shape, mlir::MLIRContext *context);

/// Refuses a symbolic size, calling it `what`.
int64_t fixedSize(const Dim &size, llvm::StringRef what);

/// An axis that may count from the end, as one in `[0, rank)`.
int64_t normalizeAxis(int64_t axis, int64_t rank);
/// Keeps their order, and refuses a repeat.
Integers normalizeAxes(llvm::ArrayRef<int64_t> axes, int64_t rank);
/// `first` up to but not including `last`.
Integers axisRange(int64_t first, int64_t last);

/// NumPy's rule. A symbolic size does not broadcast, even where it may be 1.
Shape broadcastShapes(const Shape &a, const Shape &b);

} // namespace ferrule::importer
