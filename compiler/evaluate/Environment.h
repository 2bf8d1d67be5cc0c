#pragma once

#include "evaluate/KnownTensor.h"

#include "mlir/IR/Matchers.h"

namespace ferrule {

/// What the evaluator may assume about the values that an operation reads. This class knows the
/// constant tensors. The importer's subclass also knows what it has computed, symbols included.
class Environment {
public:
  virtual ~Environment() = default;

  /// The elements of a tensor or a scalar, if they are known.
  virtual std::optional<KnownTensor> find(mlir::Value value) {
    mlir::TypedAttr elements;
    if (!isConstant(value) || !mlir::matchPattern(value, mlir::m_Constant(&elements)))
      return std::nullopt;
    return KnownTensor::ofConstant(elements);
  }

  /// The result of the scalar operation `op`, of whose operands at least one is a symbol.
  virtual std::optional<Element> applyToSymbols(mlir::Operation *op,
                                                llvm::ArrayRef<Element> operands) {
    return std::nullopt;
  }

  /// Whether a value is known after a cast that rounds it to a narrower float, or to an integer
  /// that cannot hold it.
  [[nodiscard]] virtual bool allowsLossyCasts() const { return true; }

  /// Whether an `nn.sequential`, whose cost only running it shows, may go on to `total` steps by
  /// taking `more`.
  virtual bool allowsSteps(int64_t more, int64_t total) { return false; }
};

} // namespace ferrule
