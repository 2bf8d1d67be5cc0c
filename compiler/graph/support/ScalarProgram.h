// An interpreter for the scalar operations in the body of a layer.
#pragma once

#include "graph/support/ConstantArrays.h"

#include <deque>

namespace ferrule {

/// Runs each operation on many elements at a time, so that the cost of interpreting is shared.
/// Floats are computed in double and rounded to their type after each operation, which for the
/// basic arithmetic of narrower types gives exactly what the machine would.
class ScalarProgram {
public:
  static constexpr int64_t kLanes = 256;
  using Lanes = std::array<Scalar, kLanes>;

  /// The lanes that the caller fills with the values of `scalar`.
  Lanes &addInput(mlir::Value scalar);
  /// The lanes in which `run` leaves the values of `scalar`. Null if it depends on anything but
  /// inputs and constants, or on an operation that the interpreter does not know.
  const Lanes *addResult(mlir::Value scalar);
  /// Computes the first `count` lanes.
  void run(int64_t count);

private:
  using Operands = llvm::ArrayRef<const Lanes *>;
  using Function = std::function<Scalar(Operands, int64_t lane)>;

  struct Step {
    Function function;
    llvm::SmallVector<const Lanes *> operands;
    Lanes *result;
    ElementCodec codec;
  };

  static Function functionOf(mlir::Operation *op);

  std::deque<Lanes> storage;
  llvm::DenseMap<mlir::Value, Lanes *> lanesOf;
  std::vector<Step> steps;
};

} // namespace ferrule
