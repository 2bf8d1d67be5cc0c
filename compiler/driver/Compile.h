// One compile, from a model's bytes to the files of its output folder.
#pragma once

#include "driver/Inspector.h"
#include "driver/Pipeline.h"
#include "emit/OutputFolder.h"

namespace ferrule {

/// One of the models of a folder that has several. The other fields are as in `CompileRequest`.
struct EntryPoint {
  std::string name, path, label;
  llvm::StringRef bytes;
  bool isText = false;
};

struct CompileRequest {
  /// An ONNX or TensorFlow Lite model, or an MLIR module if it ends in `.mlir`. If it is empty,
  /// `bytes` is the model.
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
  /// What `chooseDspMode` gives.
  std::string dspMode;
  /// If there are any, they take the place of `path` and `bytes`.
  std::vector<EntryPoint> entries;

  /// The file of each model.
  [[nodiscard]] std::vector<std::string> paths() const;
  [[nodiscard]] bool isMlir() const {
    return isText || llvm::StringRef(path).ends_with_insensitive(".mlir");
  }
};

struct CompileResult {
  enum class Outcome : uint8_t { Success, UserError, WriteError, CompilerBug };
  Outcome outcome = Outcome::Success;
  /// Each reads `model.onnx: Conv 'conv1' (model.py:41): what is wrong`.
  std::vector<std::string> errors, warnings;
  /// On success, the text of manifest.json.
  std::string manifest;

  /// All that the user should be told of a failure.
  [[nodiscard]] std::string message() const;
};

/// What a compile is doing in a step that `onStep` hears of.
std::string describeStep(llvm::StringRef step);

/// Keeps no state, so compiles may run on several threads at once.
CompileResult compile(const CompileRequest &request);

} // namespace ferrule
