// Finds the values of small tensors during import, such as the target shape of a Reshape.
//
// It evaluates the IR that was built for them, so every operator can take part in shape arithmetic
// without a second definition. A number may be a function of the symbolic dimensions.
#pragma once

#include "evaluate/Environment.h"
#include "import/build/SizeArithmetic.h"

#include <deque>

namespace ferrule::importer {

class KnownValues : private Environment {
public:
  void bindSymbol(mlir::Value argument, const Dim &symbol);
  void markUnknown(mlir::Value value) { results[value] = bindings[value] = std::nullopt; }
  /// Runs `action` with the dimensions' `arguments` bound to `sizes`. What it finds may rest on
  /// those, so it is forgotten afterwards.
  void assuming(llvm::ArrayRef<mlir::Value> arguments, llvm::ArrayRef<Dim> sizes,
                llvm::function_ref<void()> action);

  /// The elements of a tensor or scalar. Null if they depend on an input's elements or are beyond
  /// the limits.
  std::optional<KnownTensor> of(mlir::Value value);
  /// An integer element, whether a number or a symbol.
  [[nodiscard]] Dim toSize(Element element) const;
  /// The block arguments, near `value`, for want of which `of` gave null.
  llvm::SmallVector<mlir::Value> unknownArguments(mlir::Value value);
  /// For shape arithmetic that is not known: the integers from the data that were joined with known
  /// ones on the way to `value`. Empty if anything else about it is unknown.
  llvm::SmallVector<mlir::Value> gapsBehind(mlir::Value value);
  /// The integers of `value`, if each of `gaps` holds the sizes that `filling` has for it.
  std::optional<Shape> supposing(mlir::Value value, llvm::ArrayRef<mlir::Value> gaps,
                                 llvm::ArrayRef<Shape> filling);

private:
  std::optional<KnownTensor> find(mlir::Value value) override;
  std::optional<Element> applyToSymbols(mlir::Operation *op,
                                        llvm::ArrayRef<Element> operands) override;
  /// No shape should come from a NaN or an overflow. Rounded tables are left to `fold-constants`.
  [[nodiscard]] bool allowsLossyCasts() const override { return false; }
  bool allowsSteps(int64_t more, int64_t total) override;

  Element symbolFor(const SizeValue &value);
  /// Charges the model's budget for the steps that `result` is known to take.
  bool affords(mlir::OpResult result);
  /// All that the operation of `result` reads is known.
  std::optional<KnownTensor> compute(mlir::OpResult result);

  /// `bindings` has those of `results` that were given, not computed.
  llvm::DenseMap<mlir::Value, std::optional<KnownTensor>> results, bindings;
  /// What each `Element::symbol` stands for, from 1 on.
  std::deque<SizeValue> symbols;
  int64_t steps = 0;
  int64_t openComparisons = 0;
};

} // namespace ferrule::importer
