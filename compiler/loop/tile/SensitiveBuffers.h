// Finds the buffers in which a model can tell an exact value from one that is off by rounding.
//
// Most operations move their result by little when an operand moves by little. A comparison, a
// square root, a logarithm or a divisor does not: 0 and -1e-7 give different answers. A buffer is
// *sensitive* if its elements reach such an operand, by any way but through an exponential.
#pragma once

#include "ir/NN.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/SetVector.h"

namespace ferrule {

class SensitiveBuffers {
public:
  explicit SensitiveBuffers(mlir::ModuleOp module);

  /// Whether the sums of a layer, before its epilogue, are sensitive. A buffer counts as a whole.
  [[nodiscard]] bool includesSumsOf(nn::AccumulatingOpInterface layer) const;

private:
  void add(mlir::Value value);
  void addOriginsOfScalar(mlir::Value scalar);
  void addWhatIsWritten(mlir::Operation *writer);

  /// Roots, and float scalars.
  llvm::SetVector<mlir::Value> sensitive;
};

} // namespace ferrule
