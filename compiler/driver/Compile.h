// One compile, from a model's bytes to the files of its output folder.
#pragma once

#include "driver/Inspector.h"
#include "driver/Pipeline.h"
#include "emit/OutputFolder.h"

namespace ferrule {

struct CompileRequest {
  /// An ONNX model, or an MLIR module if it ends in `.mlir`. If it is empty, `bytes` is the model.
  std::string path;
  llvm::StringRef bytes;
  /// What messages call the model.
  std::string label;
  std::string target = "c_static";
  /// As in `ImportOptions`.
  std::vector<std::string> shapes;
  /// Its `onStep` also hears of `import` and `emit`.
  PipelineOptions pipeline;
  FolderOptions folder;
  /// An existing folder to write the files in. A failure may leave some of them there.
  std::string destination;
  InspectionOptions inspection;
  /// Whether `bytes` are MLIR's text, and not ONNX.
  bool isText = false;
};

struct CompileResult {
  enum class Outcome : uint8_t { Success, UserError, WriteError, CompilerBug };
  Outcome outcome = Outcome::Success;
  /// Each reads `model.onnx: Conv 'conv1' (model.py:41): what is wrong`.
  std::vector<std::string> errors, warnings;
};

/// Keeps no state, so compiles may run on several threads at once.
CompileResult compile(const CompileRequest &request);

} // namespace ferrule
