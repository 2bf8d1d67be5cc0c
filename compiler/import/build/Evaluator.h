// Finds the values of small tensors at compile time, such as the target shape of a Reshape.
//
// It interprets the IR that was built for them, so every operator can take part in shape arithmetic
// without a second definition. An integer may be a function of the symbolic dimensions.
#pragma once

#include "import/build/Dim.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Value.h"

#include <variant>

namespace ferrule::importer {

/// An integer or float attribute, or a size that is not constant.
using Element = std::variant<mlir::Attribute, Dim>;

/// The elements of a constant tensor, in row-major order.
std::vector<Element> elementsOf(mlir::TypedAttr constant);

class Evaluator {
public:
  void bindSymbol(mlir::Value argument, const Dim &symbol);
  void markUnknown(mlir::Value value) { results[value] = std::nullopt; }

  /// The elements of a tensor or scalar in row-major order, valid until the next call. Null if they
  /// depend on an input's elements or are beyond the limits.
  const std::vector<Element> *evaluate(mlir::Value value);
  /// The block arguments, near `value`, for want of which `evaluate` gave null.
  llvm::SmallVector<mlir::Value> unknownArguments(mlir::Value value);

private:
  class Interpreter;

  llvm::DenseMap<mlir::Value, std::optional<std::vector<Element>>> results;
  int64_t steps = 0;
};

} // namespace ferrule::importer
