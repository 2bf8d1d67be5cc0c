// ONNX to graph IR.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace ferrule {

struct ImportOptions {
  /// Each is `NAME=1..4x3x32..64x64`: a size or inclusive bounds for every dimension of one input.
  /// `32..` has no upper bound.
  /// `NAME=` may be left out for a model with one input. `NAME` may also be that of a dimension.
  std::vector<std::string> shapes;
  /// The folder that external weights are read from. Empty refuses them.
  std::string folder;
  /// What to call the model in locations that belong to no node.
  std::string name;
  /// False refuses a dimension that has no bound, for a target whose memory must be static.
  bool allowsUnbounded = true;
  /// The tensors to return instead of the model's outputs. What they do not need is not imported.
  std::vector<std::string> outputs;
  /// Each is `IN=OUT`: the input `IN` is a state, and the tensor `OUT` is its value in the next
  /// run.
  std::vector<std::string> state;
  /// Each is `NAME=VALUE`: an input, and a number or a list that takes its place.
  std::vector<std::string> constants;
  /// The model's path, if it has one. Where that is a link, the weights may be links too.
  std::string file;
  /// If set, the size of the initializers that lie in other files is added to it.
  int64_t *externalBytes = nullptr;
};

/// Imports a serialised `ModelProto`. On failure it returns null, having reported every problem
/// that it found as an error at the node's location; all of them are the user's errors.
mlir::OwningOpRef<mlir::ModuleOp> importOnnx(mlir::MLIRContext &context, llvm::StringRef bytes,
                                             const ImportOptions &options);

} // namespace ferrule
