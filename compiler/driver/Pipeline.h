// The order of the passes, from imported graph to printable loops.
#pragma once

#include "target/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace ferrule {

struct PipelineOptions {
  /// Preprocessing to fold into the model. The caller passes `inputType` (u8, i8, ...) in
  /// `inputLayout` (nchw or nhwc), and the model sees `(x - mean) / std` per channel. Empty fields
  /// change nothing.
  std::string inputType, inputLayout;
  std::vector<double> mean, std;
  /// Drop the quantize at each input and the dequantize at each output.
  bool integerIo = false;
  /// Make a float layer an error.
  bool requireInteger = false;
  /// Append the result of each fused layer to the outputs.
  bool exposeLayers = false;
  /// Stop after this step (`import`, or a name from `pipelineSteps`), and finish with the
  /// reference lowering, which uses no optimising pass and no microkernel.
  std::string referenceAfter;
  /// Called with the name of each step before it runs.
  std::function<void(llvm::StringRef)> onStep;
};

enum class PipelineResult : uint8_t { Success, UserError, CompilerBug };

/// The steps in order. A pass that runs more than once is `name`, `name.2` and so on.
std::vector<std::string> pipelineSteps(const Target &target, const PipelineOptions &options);

/// Lowers `module` for `emitProgram`, verifying it and its locations after each step. A failure has
/// been reported through the context's diagnostics.
PipelineResult runPipeline(mlir::ModuleOp module, const Target &target,
                           const PipelineOptions &options);

/// Registers every pass, and the pipelines `ferrule-compile` and `ferrule-reference`.
void registerPassesAndPipelines();

} // namespace ferrule
