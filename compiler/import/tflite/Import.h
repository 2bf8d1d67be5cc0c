// TensorFlow Lite to graph IR.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace ferrule {

struct TfliteOptions {
  /// What to call the model in locations that belong to no node.
  std::string name;
  /// The tensors to return instead of the model's outputs. What they do not need is not imported.
  std::vector<std::string> outputs;
  /// Whether quantised operators become the integer arithmetic of TensorFlow Lite Micro's reference
  /// kernels. Otherwise each is its float form between dequantizes and a quantize.
  bool keepsRounding = true;
  /// Whether the quantize at a float input is to be dropped, and so must be an `nn.quantize`.
  bool dropsBoundaries = false;
  /// Each is `NAME=1x96x96x3`, with no ranges. `NAME=` may be left out for a model with one input.
  std::vector<std::string> shapes;
  /// Each is `IN=OUT`: the input `IN` is a state, and the tensor `OUT` its value in the next run.
  std::vector<std::string> state;
  /// Whether an LSTM multiplies all its frames before its loop, which is faster but takes memory.
  bool spendsMemory = false;
};

/// Whether `bytes` start as a `.tflite` file does.
bool isTflite(llvm::StringRef bytes);

/// On failure it returns null, having reported every problem that it found as an error at the
/// node's location; all of them are the user's errors.
mlir::OwningOpRef<mlir::ModuleOp> importTflite(mlir::MLIRContext &context, llvm::StringRef bytes,
                                               const TfliteOptions &options);

} // namespace ferrule
