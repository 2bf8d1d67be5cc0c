// The meaning of each scalar operation at compile time.
#pragma once

#include "evaluate/Environment.h"

#include <deque>

namespace ferrule {

/// One scalar operation, ready to run on many elements at a time, so that the cost of interpreting
/// is shared. Floats are computed in double and rounded to their type, which for the basic
/// arithmetic of narrower types gives exactly what the machine would.
class ScalarStep {
public:
  /// For each of `inputs()`, its elements.
  using Operands = llvm::ArrayRef<const Element *>;
  using Function = std::function<Element(Operands, int64_t lane)>;

  /// Null for an operation that the interpreter does not know.
  static std::optional<ScalarStep> of(mlir::Operation *op, Environment &environment);

  /// The operands that are scalars.
  [[nodiscard]] mlir::ValueRange inputs() const;
  /// False if the environment cannot tell one of the `count` results.
  [[nodiscard]] bool run(Operands operands, Element *results, int64_t count) const;

private:
  ScalarStep(mlir::Operation *op, Function function, Environment &environment);

  mlir::Operation *op;
  Function function;
  ElementCodec codec;
  Environment *environment;
};

/// The steps that lead from some scalars of a body to others.
class ScalarProgram {
public:
  static constexpr int64_t kLanes = 256;
  using Lanes = std::array<Element, kLanes>;

  explicit ScalarProgram(Environment &environment) : environment(environment) {}

  /// The lanes that the caller fills with the values of `scalar`.
  Lanes &addInput(mlir::Value scalar);
  /// The lanes in which `run` leaves the values of `scalar`. Null if it depends on anything but
  /// inputs and known values, or on an operation that the interpreter does not know.
  const Lanes *addResult(mlir::Value scalar);
  /// Computes the first `count` lanes. False if the environment cannot tell one.
  bool run(int64_t count);

private:
  struct Instruction {
    ScalarStep step;
    llvm::SmallVector<const Element *> operands;
    Lanes *result;
  };

  Environment &environment;
  std::deque<Lanes> storage;
  llvm::DenseMap<mlir::Value, Lanes *> lanesOf;
  std::vector<Instruction> instructions;
};

/// The value of a scalar that depends only on known values.
std::optional<Element> evaluateScalar(mlir::Value scalar, Environment &environment);

} // namespace ferrule
