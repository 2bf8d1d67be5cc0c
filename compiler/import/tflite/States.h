// What a model keeps from one run to the next: variable tensors and resource variables.
#pragma once

#include "analysis/Signature.h"
#include "import/tflite/ModelFile.h"

#include <map>

namespace ferrule::importer::tflite {

/// A caller's state block starts as zeros, so it holds each value's bits XOR its initial value's.
class States {
public:
  explicit States(mlir::Block &entry) : entry(entry) {}

  [[nodiscard]] bool has(const std::string &name) const { return states.contains(name); }
  /// `value` must be a constant.
  void initialize(const std::string &name, const Tensor &value);
  /// With the integers that stand for 0, if `described` has 8 bits.
  void startAtZero(Builder &builder, const std::string &name, const ModelTensor &described);
  /// The first read of a state that this run has not written adds an argument like `described`.
  Tensor read(Builder &builder, const std::string &name, const Tensor &described);
  void write(Builder &builder, const std::string &name, const Tensor &value);
  /// Adds each argument, and its next value, to the signature and the function's results.
  void finish(Builder &builder, Signature &signature, llvm::SmallVectorImpl<mlir::Value> &results);

private:
  struct State {
    std::optional<Tensor> initial, current;
  };

  void requireTopLevel(Builder &builder) const;

  mlir::Block &entry;
  std::map<std::string, State> states;
  /// Those that have arguments, in their order.
  llvm::SmallVector<std::string> kept;
};

/// How a signature gives a tensor of fixed shape.
TensorInfo infoOf(const std::string &name, const Tensor &tensor, mlir::MLIRContext *context);

} // namespace ferrule::importer::tflite
