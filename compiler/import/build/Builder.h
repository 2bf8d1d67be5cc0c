// Builds the graph IR of one node. Every method checks its operands, so what it builds verifies.
#pragma once

#include "import/build/Refusal.h"
#include "import/build/Scalar.h"
#include "import/build/Tensor.h"

#include "mlir/IR/Builders.h"

namespace ferrule::importer {

class KnownValues;

/// Sizes that come from data, and any tensor that was found along with them.
struct Finding {
  Shape sizes;
  Tensor tensor;
};

/// What all the nodes of one function share.
struct Function {
  /// Inserts where the next node goes.
  mlir::OpBuilder builder;
  /// The index argument of each symbolic dimension, then the value of each data size.
  llvm::SmallVector<mlir::Value> symbols;
  KnownValues &known;
  /// Every blob made so far, so that those which end up unused can be freed.
  llvm::SmallVector<mlir::DenseResourceElementsAttr> blobs;
  /// The sizes that the data decides, in the order of `symbols`.
  llvm::SmallVector<Dim> dataSizes;
  std::map<std::pair<mlir::Block *, std::string>, Finding> findings;
  /// The values of encoded constants, by their type and their bits, for all nodes to share.
  std::map<DType, llvm::DenseMap<mlir::Attribute, mlir::TypedAttr>> decoded;
  /// Null if every size is fixed from the start.
  SizeConditions *conditions = nullptr;
  /// What is checked in the middle of a run.
  llvm::SmallVector<SizeCondition, 0> lateConditions;
  /// The bound that the user gives the data size of this name.
  std::function<std::optional<int64_t>(llvm::StringRef)> boundOn;
  /// The model's inputs that decide how much room a run needs.
  std::set<std::string> roomOrigins;
  /// The inputs that are states.
  llvm::DenseSet<mlir::Value> states;
};

/// A tensor, and the loop that runs along each of its dimensions. A size of 1 is broadcast.
struct Operand {
  /// Lines up with the innermost loops, as in NumPy.
  Operand(Tensor tensor) : tensor(std::move(tensor)) {}
  Operand(Tensor tensor, Integers loops) : tensor(std::move(tensor)), loops(std::move(loops)) {}

  Tensor tensor;
  std::optional<Integers> loops;
};

class Builder {
public:
  /// Is given one element of each operand.
  using Body = llvm::function_ref<Scalar(Scalars)>;
  /// Is given the accumulator too, and returns its next value.
  using Step = llvm::function_ref<Scalar(Scalar, Scalars)>;

  Builder(Function &function, mlir::Location loc)
      : function(function), inner(function.builder), location(loc) {}

  /// Inserts into the body that is being built, if there is one.
  mlir::OpBuilder &ir() { return inner; }
  [[nodiscard]] mlir::Location loc() const { return location; }
  [[nodiscard]] mlir::MLIRContext *context() const { return inner.getContext(); }
  Function &owner() { return function; }
  /// A builder for operations that stand for another source.
  [[nodiscard]] Builder at(mlir::Location loc) const { return {function, loc}; }

  /// A constant gets an operation of its own at each call.
  mlir::Value valueOf(const Tensor &tensor);
  mlir::Value sizeValue(const Dim &size);
  mlir::Value empty(DType type, const Shape &shape);

  /// An integer that is computed outside any body, as a size. It is clamped to `[0, most]`.
  Dim sizeFromData(const Scalar &value, const Dim &most);
  /// The same for an index that is known to lie in that range.
  Dim sizeOfIndex(mlir::Value index, const Dim &most);

  // Constants.

  Scalar scalar(DType type, const Scalar &literal) { return literal.as(*this, type); }
  /// `fill` writes the bytes, which start as zeros.
  Tensor constant(DType type, const Shape &shape,
                  llvm::function_ref<void(llvm::MutableArrayRef<char>)> fill);
  Tensor realConstant(DType type, const Shape &shape, llvm::ArrayRef<double> values);
  /// An i64 tensor, which is a constant unless a value is symbolic.
  Tensor integerTensor(const Shape &shape, llvm::ArrayRef<Dim> values);
  Tensor fill(const Shape &shape, const Scalar &value);

  // Values at compile time, in row-major order. Null where they depend on an input's elements.

  std::optional<llvm::SmallVector<double>> knownReals(const Tensor &tensor);
  std::optional<Shape> knownSizes(const Tensor &tensor);
  /// The names of the model's inputs that keep `tensor` from being known.
  llvm::SmallVector<std::string> unknownInputs(const Tensor &tensor);
  /// `tensor` as a constant if its value is known, and otherwise as it is.
  Tensor folded(const Tensor &tensor);

  // Loops.

  /// One element for each index of `shape`, of the type that `body` returns.
  Tensor compute(const Shape &shape, llvm::ArrayRef<Operand> operands, Body body);
  /// `compute` over the shape that `tensors` broadcast to.
  Tensor map(llvm::ArrayRef<Tensor> tensors, Body body);
  Tensor map(const Tensor &x, llvm::function_ref<Scalar(Scalar)> body);
  /// `compute` with a body that is given the index.
  Tensor generate(const Shape &shape, Body body);
  /// Folds `step` over the `reduced` loops. The result has the other loops as its dimensions.
  Tensor accumulate(const Shape &loops, llvm::ArrayRef<int64_t> reduced,
                    llvm::ArrayRef<Operand> operands, const Scalar &initial, Step step);
  Tensor cast(const Tensor &x, DType type);

  // Inside a body.

  Scalar index(int64_t loop);
  llvm::SmallVector<Scalar> indices(int64_t first, int64_t last);
  /// The caller keeps the subscripts in bounds.
  Scalar load(const Tensor &tensor, Scalars subscripts);

  // Data movement.

  /// `x` with sizes that have the same values in every run, but may be other formulas.
  Tensor conform(const Tensor &x, const Shape &shape);
  Tensor reshape(const Tensor &x, const Shape &shape);
  /// Dimension `i` of the result is dimension `order[i]` of `x`.
  Tensor transpose(const Tensor &x, llvm::ArrayRef<int64_t> order);
  /// The caller keeps the slice in bounds. A step may be negative.
  Tensor slice(const Tensor &x, const Shape &starts, const Shape &sizes,
               llvm::ArrayRef<int64_t> steps);
  Tensor sliceAxis(const Tensor &x, int64_t axis, const Dim &start, const Dim &size);
  /// `whole` with `part` in place of the elements from `starts` on, which the caller keeps in
  /// bounds. If `whole` is not read again, nothing else is written.
  Tensor insert(const Tensor &whole, const Tensor &part, const Shape &starts);
  Tensor concat(llvm::ArrayRef<Tensor> parts, int64_t axis);
  /// A negative amount crops.
  Tensor pad(const Tensor &x, const Shape &before, const Shape &after, const Scalar &value);
  Tensor broadcast(const Tensor &x, const Shape &shape);
  /// A tensor of no elements.
  Tensor nothing(DType type, const Shape &shape);

private:
  llvm::SmallVector<mlir::OpFoldResult> mixedSizes(const Shape &sizes);
  /// A `linalg.generic`. `initial` is null if nothing is reduced.
  Tensor buildLoops(const Shape &loops, llvm::ArrayRef<int64_t> reduced,
                    llvm::ArrayRef<Operand> operands, const Scalar *initial, Body body);

  Function &function;
  mlir::OpBuilder inner;
  mlir::Location location;
};

} // namespace ferrule::importer
