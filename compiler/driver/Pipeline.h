// The order of the passes, from imported graph to printable loops.
#pragma once

#include "loop/tile/PanelWidths.h"
#include "target/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

#include <map>

namespace ferrule {

class StepObserver {
public:
  virtual ~StepObserver() = default;
  virtual void beforeStep(llvm::StringRef name, const mlir::Pass &pass, mlir::ModuleOp module) = 0;
  /// Only for a step that succeeded.
  virtual void afterStep(llvm::StringRef name, mlir::ModuleOp module) = 0;
  /// In place of both, for a step that the module gives nothing to do.
  virtual void idleStep(llvm::StringRef name, mlir::ModuleOp module) {}
};

/// A step of the user's own. It fails by returning failure, with or without a diagnostic.
struct UserStep {
  /// No other step has it.
  std::string name;
  /// `import`, or the step that it stands beside.
  std::string anchor;
  bool isBefore = false;
  std::function<mlir::LogicalResult(mlir::ModuleOp)> run;
};

constexpr llvm::StringLiteral kOptimizeSpeed = "speed", kOptimizeRam = "ram",
                              kOptimizeFlash = "flash";

struct PipelineOptions {
  /// Preprocessing to fold into the model. The caller passes `inputType` (u8, i8, ...) in
  /// `inputLayout` (nchw or nhwc), and the model sees `(x - mean) / std` per channel. Empty fields
  /// change nothing.
  std::string inputType, inputLayout;
  std::vector<double> mean, std;
  /// As in `ImportOptions`.
  std::vector<std::string> outputs, state, constants;
  /// Drop the quantize at each input and the dequantize at each output.
  bool integerIo = false;
  /// What to favour: one of the three above.
  std::string optimize = kOptimizeSpeed.str();
  /// Give up speed, where that helps, to keep the arena within this many bytes.
  std::optional<int64_t> maxArena;
  /// For a second try at `maxArena`: the steps that spend memory on speed do nothing.
  bool savesMemory = false;
  /// Give the inputs places in the arena, which later layers reuse.
  bool inputsInArena = false;
  /// Make a float layer an error.
  bool requireInteger = false;
  /// Append the result of each fused layer to the outputs.
  bool exposeLayers = false;
  /// Stop after this step (`import`, or a name from `pipelineSteps`), and finish with the
  /// reference lowering, which uses no optimising pass and no microkernel.
  std::string referenceAfter;
  /// Steps to leave out. The name of a pass stands for all its runs.
  std::vector<std::string> disabledSteps;
  /// Microkernels, such as `fr_tile_matmul_f32`, whose tiles run as plain loops instead.
  std::vector<std::string> disabledKernels;
  std::vector<UserStep> userSteps;
  /// By the name of a pass or a step, options as `ferrule-opt` takes them: `a=1 b=2`.
  std::map<std::string, std::string> passOptions;
  /// Asked before each step whether to run it, and told after it. Neither may change the IR.
  std::function<bool(llvm::StringRef, mlir::ModuleOp)> admitsStep;
  std::function<void(llvm::StringRef, mlir::ModuleOp)> onStepDone;
  StepObserver *observer = nullptr;
  /// What the entry points of a folder share, if it has several.
  PanelWidths *panelWidths = nullptr;
  /// Called with the name of each step before it runs.
  std::function<void(llvm::StringRef)> onStep;

  /// Whether a pass may meet IR that the usual pipeline would never give it.
  [[nodiscard]] bool isAltered() const {
    return !disabledSteps.empty() || !userSteps.empty() || !passOptions.empty() || admitsStep;
  }
};

enum class PipelineResult : uint8_t { Success, UserError, CompilerBug };

/// The steps in order. A pass that runs more than once is `name`, `name.2` and so on.
std::vector<std::string> pipelineSteps(const Target &target, const PipelineOptions &options);

/// Whether `names` holds `step`, or the pass that it is a run of.
bool namesStep(llvm::ArrayRef<std::string> names, llvm::StringRef step);

/// For code that is linked into the compiler to add passes of its own. It is asked after each
/// optimising step for a pass to run next, and may return null.
using PipelineExtension = std::unique_ptr<mlir::Pass> (*)(llvm::StringRef previousStep);
void setPipelineExtension(PipelineExtension extension);

/// Lowers `module` for `emitProgram`, verifying it and its locations after each step. A failure has
/// been reported through the context's diagnostics.
PipelineResult runPipeline(mlir::ModuleOp module, const Target &target,
                           const PipelineOptions &options);

/// Registers every pass, and the pipelines `ferrule-compile` and `ferrule-reference`.
void registerPassesAndPipelines();

} // namespace ferrule
