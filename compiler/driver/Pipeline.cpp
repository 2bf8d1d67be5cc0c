#include "driver/Pipeline.h"

#include "analysis/Passes.h"
#include "analysis/Sources.h"
#include "analysis/Sums.h"
#include "graph/fold/Passes.h"
#include "graph/fuse/Passes.h"
#include "graph/layout/Passes.h"
#include "graph/products/Passes.h"
#include "graph/quantize/Passes.h"
#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "ir/Loop.h"
#include "loop/abi/Passes.h"
#include "loop/bufferize/Passes.h"
#include "loop/dma/Passes.h"
#include "loop/legalize/Passes.h"
#include "loop/simplify/Passes.h"
#include "loop/storage/Passes.h"
#include "loop/threads/Passes.h"
#include "loop/tile/Passes.h"
#include "target/c7x/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace ferrule {
namespace {

struct Step {
  std::unique_ptr<Pass> pass;
  /// Whose fault it is when the pass fails.
  PipelineResult blame = PipelineResult::CompilerBug;
  /// If set, the pass changes nothing unless this holds for some operation. Most models give such a
  /// pass no work, and looking costs far less than tracking and verifying it.
  bool (*concerns)(Operation *) = nullptr;
};
using Steps = std::vector<Step>;

template <typename... Ops> bool isOneOf(Operation *op) { return isa<Ops...>(op); }

void addGraphSteps(Steps &steps, const Target &target, const PipelineOptions &options) {
  if (options.exposeLayers)
    steps.push_back({createTagLayersPass()});
  if (!options.inputType.empty() || !options.inputLayout.empty() || !options.mean.empty() ||
      !options.std.empty())
    steps.push_back(
        {createFoldPreprocessingPass({options.inputType, options.inputLayout,
                                      llvm::to_vector(options.mean), llvm::to_vector(options.std)}),
         PipelineResult::UserError});
  steps.push_back({createFoldConstantsPass()});
  // While a softmax still has the form that the importer gave it.
  if (target.rounding == Rounding::Tflite)
    steps.push_back({.pass = createLowerSoftmaxPass(), .concerns = isOneOf<nn::QuantizeOp>});
  // First, or a sum of products over two axes would become a pool.
  steps.push_back({createRaiseProductsPass()});
  steps.push_back({createRaiseReductionsPass()});
  steps.push_back({createSimplifyGraphPass()});

  steps.push_back({createPropagateQdqPass()});
  // Quantised weights have just been freed from the transposes and reshapes after them.
  steps.push_back({createFoldConstantsPass()});
  steps.push_back({createFoldIntoWeightsPass()});
  if (options.integerIo)
    steps.push_back({createDropBoundaryQdqPass(), PipelineResult::UserError});
  // After propagation, so that every target matches the same patterns.
  steps.push_back({createChooseSignsPass({target.vector.dot.prefersUnsigned})});
  steps.push_back({createMatchQdqPass()});
  steps.push_back({createLowerQdqPass()});
  steps.push_back({createLowerDynamicProductsPass({target.vector.dot.prefersUnsigned})});
  steps.push_back(
      {createExplainFloatLayersPass({options.requireInteger}), PipelineResult::UserError});
  // A library of layers takes neither blocks nor 16-bit floats.
  bool widensInKernels = !target.platform.hasLayerLibrary;
  steps.push_back(
      {.pass = createKeepWeightsInBlocksPass({widensInKernels, target.quantizesActivations}),
       .concerns = isOneOf<nn::DequantizeOp, nn::DequantizeBlocksOp>});
  steps.push_back({createKeepWeightsQuantizedPass()});
  // What is left of quantisation is plain arithmetic, and integer convolutions can take their pads.
  steps.push_back({createExpandQdqPass()});
  steps.push_back({createFoldConstantsPass()});
  steps.push_back({createSimplifyGraphPass()});
  steps.push_back({createFoldIntoWeightsPass()});
  steps.push_back({createTrimTapsPass()});

  // Before the layout is chosen, since library calls take their images channels-first.
  if (target.offloadsLayers) {
    steps.push_back({createOffloadMmaPass()});
    steps.push_back({createCallFirmwareKernelsPass()});
    steps.push_back({createExpandPlanarPoolsPass()});
    steps.push_back({createBroadcastRepeatsPass()});
  }
  steps.push_back({createFitIntegerProductsPass(
      {target.vector.dot.prefersUnsigned, target.vector.dot.weightBits})});
  // Only channels-last pools can run a row at a time, or through a fast memory.
  bool keepsPlanes = target.vector.hasShuffles && target.blocksForCache && !options.maxArena &&
                     options.optimize != kOptimizeRam && !options.savesMemory;
  steps.push_back({createConvertLayoutPass({keepsPlanes})});
  // An activation that reads its input twice must be one operation before it can be an epilogue.
  steps.push_back({createFuseElementwisePass()});
  steps.push_back({createFuseEpiloguesPass()});
  if (!target.offloadsLayers)
    steps.push_back({createRouteChannelsPass()});
  steps.push_back({createNestConcatsPass()});
  steps.push_back({createFuseElementwisePass()});
  steps.push_back({createSimplifyRoundingPass()});
  // After that has made tables of the functions that are not linear.
  if (target.fixedPoint)
    steps.push_back({createLowerToFixedPointPass(
        {target.rounding == Rounding::Tflite,
         target.rounding != Rounding::Tflite && !target.vector.divides})});
  steps.push_back({createSimplifyGraphPass()});
  // After all that folds into weights or reorders them.
  if (widensInKernels)
    steps.push_back({.pass = createKeepHalfFloatsPass(),
                     .concerns = [](Operation *op) { return mark::kHalfFloats.isOn(op); }});
  if (options.exposeLayers)
    steps.push_back({createExposeLayersPass()});
}

void addBufferizeSteps(Steps &steps) {
  steps.push_back({createBufferizePass()});
  steps.push_back({createLowerTensorLayoutsPass(), PipelineResult::UserError, allocatesWithLayout});
}

/// From plain loops on any buffers to linear indices on the types that C has.
void addFlatteningSteps(Steps &steps) {
  steps.push_back({.pass = createLowerThreadAllreducePass(), .concerns = reducesAcrossWorkers});
  // While buffers still have their shapes and float types, which the callee is told.
  steps.push_back(
      {createLowerTvmBuiltinPass(), PipelineResult::UserError, isOneOf<loop::CallPackedOp>});
  steps.push_back({createFlattenTensorPass()});
  // Flattening has left a temporary nothing but loads and stores.
  for (auto create : std::initializer_list<std::unique_ptr<Pass> (*)()>{
           createFp8ComputeLegalizePass, createFp16ComputeLegalizePass,
           createBf16ComputeLegalizePass, createFp8StorageLegalizePass,
           createFp16StorageLegalizePass, createBf16StorageLegalizePass})
    steps.push_back({.pass = create(), .concerns = hasNarrowFloat});
}

/// After outlining, which has merged equal code, and keeps a value from moving between functions.
void addSimplificationSteps(Steps &steps, const Target &target) {
  // A longer loop reads better with a pragma, and the C compiler does the rest.
  constexpr int64_t kMostExpandedOps = 8;
  steps.push_back({createConvertSsaPass()});
  steps.push_back({createUnrollLoopPass({.maxExpandedOps = kMostExpandedOps})});
  steps.push_back({createRenormalizeSplitPatternPass()});
  steps.push_back({createStmtSimplifyPass()});
  steps.push_back({createHoistIfPass()});
  steps.push_back({createPointerValueTypeRewritePass()});
  steps.push_back({createCommonSubexprElimPass()});
  steps.push_back({createRemoveNoOpPass()});
  if (target.vector.streamEngines > 0)
    steps.push_back({createOpenStreamsPass()});
  if (target.counterBits != 0)
    steps.push_back({createNarrowDataTypePass({target.counterBits})});
}

void addCallingConventionSteps(Steps &steps, const Target &target) {
  if (target.packedApi) {
    steps.push_back({createAnnotateEntryFuncPass()});
    steps.push_back({createMakePackedApiPass(), PipelineResult::UserError});
  }
  if (target.skipRuntimeChecks)
    steps.push_back({createSkipAssertPass()});
}

void addStorageSteps(Steps &steps, bool reuse) {
  // The only size that cannot be planned is one that the model makes too large.
  steps.push_back({createStorageRewritePass({reuse}), PipelineResult::UserError});
  steps.push_back({createVerifyStoragePass()});
  steps.push_back({createOutlineScopesPass()});
}

/// The limit for `stream-rows`, or null if memory is no concern.
std::optional<int64_t> arenaLimit(const Target &target, const PipelineOptions &options) {
  constexpr int64_t kAsAnInterpreter = -1;
  // The passes that stream activations through a fast memory take whole layers.
  if (target.offloadsLayers || (target.fastMemory.bytes > 0 && !target.fastMemory.takesWeights))
    return std::nullopt;
  if (options.optimize == kOptimizeRam)
    return 0;
  // Each row would fetch its weights into fast memory again, so there it must be asked for.
  bool isDefault = target.toolchain.bareMetal && target.fastMemory.bytes == 0;
  return options.maxArena || !isDefault ? options.maxArena : kAsAnInterpreter;
}

void addLoopSteps(Steps &steps, const Target &target, const PipelineOptions &options) {
  bool hasFastMemory = target.fastMemory.bytes > 0;
  bool favoursRam = target.toolchain.bareMetal || options.optimize == kOptimizeRam;
  auto ifMemoryAllows = options.savesMemory ? +[](Operation *) { return false; } : nullptr;
  steps.push_back({createMaterializePaddingPass({/*pools=*/favoursRam || options.savesMemory})});
  addBufferizeSteps(steps);
  // Before tiling, which reads from the buffers' strides how pixels may be grouped.
  steps.push_back({createElideCopiesPass()});
  // Beside a library, loops leave the fast memory alone and work in the cache.
  if (target.blocksForCache ||
      (target.platform.hasLayerLibrary && (target.offloadsLayers || !hasFastMemory)))
    steps.push_back({createFuseRowsPass()});
  if (target.vector.hasNarrowLanes)
    steps.push_back({createFillBordersWholePass()});
  steps.push_back({createFormLayersPass()});
  if (options.inputsInArena)
    steps.push_back({createMoveInputsToArenaPass(), PipelineResult::UserError});
  // Bands come first, so that a limit that they already meet changes nothing.
  if (target.blocksForCache && !favoursRam)
    steps.push_back({.pass = createFuseBandsPass(), .concerns = ifMemoryAllows});
  if (std::optional<int64_t> limit = arenaLimit(target, options))
    steps.push_back({createStreamRowsPass({*limit})});
  if (target.offloadsLayers)
    steps.push_back({createAlignLibraryOperandsPass()});
  if (hasFastMemory && !target.fastMemory.takesWeights) {
    steps.push_back({createTileForFastMemoryPass()});
    steps.push_back({createStageTransfersPass()});
    steps.push_back({createDoubleBufferPass()});
  }
  // Leaves matmuls, and the convolution that it falls back on, for the next step.
  if (options.optimize == kOptimizeSpeed)
    steps.push_back({.pass = createTileWinogradPass(), .concerns = ifMemoryAllows});
  if (target.vector.hasShuffles)
    steps.push_back({.pass = createLowerPlanarPoolsPass(), .concerns = isOneOf<nn::PoolOp>});
  steps.push_back({createTileLayersSharing(options.panelWidths)});
  // Weights can be staged only once they are packed, so `tile-layers` has done that.
  if (hasFastMemory && target.fastMemory.takesWeights)
    steps.push_back({createDoubleBufferPass()});
  // After weights are packed, so that the body and the epilogue share them.
  if (hasFastMemory)
    steps.push_back({createPipelineTransfersPass()});
  if (target.parallel)
    steps.push_back({.pass = createShareReductionsPass(), .concerns = isShareableReduction});
  // After sharing, so that each worker's slice is split too.
  steps.push_back({.pass = createSplitLongSumsPass(), .concerns = isFloatSum});
  steps.push_back({createLowerElementwisePass()});
  steps.push_back({createTileDispatchPass()});
  steps.push_back({createLowerToReferencePass({/*keepKernels=*/true})});
  // Vectorising needs linear indices to see strides.
  addFlatteningSteps(steps);
  // Before vectorising: a shift or a product has a vector form, where a division or a power has
  // none.
  steps.push_back({.pass = createLowerIntrinPass(), .concerns = hasIntrinsicRule});
  steps.push_back({createVectorizeLoopPass()});
  if (hasFastMemory)
    steps.push_back({createPlanFastMemoryPass()});
  addStorageSteps(steps, /*reuse=*/true);
  if (!target.platform.hasHost)
    steps.push_back({createDecorateDeviceScopePass({/*entryOnly=*/true})});
  steps.push_back({createBindTargetPass({target.text})});
  steps.push_back({createVerifyMemoryPass(), PipelineResult::UserError});
  steps.push_back({createSplitHostDevicePass()});
  addSimplificationSteps(steps, target);
  // After simplification, which moves a layer's operation but could not see into a call.
  if (target.platform.hasLayerLibrary)
    steps.push_back({.pass = createLowerFirmwareCallsPass(), .concerns = LibraryCall::marks});
  addCallingConventionSteps(steps, target);
}

/// Takes the IR from any point of the pipeline to the printable subset, as plainly as possible.
void addReferenceSteps(Steps &steps) {
  steps.push_back({createExpandQdqPass()});
  addBufferizeSteps(steps);
  steps.push_back({createFormLayersPass()});
  steps.push_back({.pass = createSplitLongSumsPass(), .concerns = isFloatSum});
  steps.push_back({createLowerToReferencePass()});
  addFlatteningSteps(steps);
  addStorageSteps(steps, /*reuse=*/false);
  steps.push_back({createBindTargetPass({"c_static -mcpu=generic"})});
  steps.push_back({createSplitHostDevicePass()});
}

std::vector<std::string> namesOf(const Steps &steps) {
  std::vector<std::string> names;
  llvm::StringMap<int> runs;
  for (const Step &step : steps) {
    StringRef name = step.pass->getArgument();
    int run = ++runs[name];
    names.push_back(run == 1 ? name.str() : (name + "." + Twine(run)).str());
  }
  return names;
}

PipelineExtension pipelineExtension = nullptr;

Steps extended(Steps steps) {
  Steps all;
  for (auto [step, name] : llvm::zip(steps, namesOf(steps))) {
    all.push_back(std::move(step));
    if (std::unique_ptr<Pass> pass = pipelineExtension ? pipelineExtension(name) : nullptr)
      all.push_back({std::move(pass)});
  }
  return all;
}

struct UserPass : PassWrapper<UserPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UserPass)

  explicit UserPass(const UserStep &step) : step(step) {}
  [[nodiscard]] StringRef getArgument() const override { return step.name; }
  void runOnOperation() override {
    if (failed(step.run(getOperation())))
      signalPassFailure();
  }

  const UserStep &step;
};

Steps withUserSteps(Steps steps, ArrayRef<UserStep> userSteps) {
  Steps all;
  auto addBeside = [&](StringRef anchor, bool isBefore) {
    for (const UserStep &step : userSteps)
      if (step.anchor == anchor && step.isBefore == isBefore)
        all.push_back({std::make_unique<UserPass>(step), PipelineResult::UserError});
  };
  addBeside("import", /*isBefore=*/false);
  for (auto [step, name] : llvm::zip(steps, namesOf(steps))) {
    addBeside(name, /*isBefore=*/true);
    all.push_back(std::move(step));
    addBeside(name, /*isBefore=*/false);
  }
  return all;
}

LogicalResult configure(MLIRContext *context, Pass &pass, StringRef step,
                        const PipelineOptions &options) {
  for (const auto &[name, text] : options.passOptions) {
    if (namesStep(name, step) &&
        failed(pass.initializeOptions(text, [](auto &) { return failure(); })))
      return emitError(UnknownLoc::get(context))
             << "the step '" << step << "' does not take the options '" << text << "'";
  }
  return success();
}

Steps optimisingSteps(const Target &target, const PipelineOptions &options) {
  Steps steps;
  addGraphSteps(steps, target, options);
  addLoopSteps(steps, target, options);
  return withUserSteps(extended(std::move(steps)), options.userSteps);
}

/// What the reference lowering runs is what no compile can do without.
LogicalResult checkDisabled(MLIRContext *context, ArrayRef<std::string> names,
                            ArrayRef<std::string> disabled) {
  Steps plain;
  addReferenceSteps(plain);
  std::vector<std::string> required = namesOf(plain);
  llvm::append_values(required, "fold-preprocessing", "drop-boundary-qdq", "move-inputs-to-arena",
                      "lower-firmware-calls");
  for (const std::string &name : disabled) {
    if (!llvm::is_contained(names, name))
      return emitError(UnknownLoc::get(context))
             << "there is no step '" << name << "'; the steps are " << llvm::join(names, ", ");
    if (namesStep(required, name))
      return emitError(UnknownLoc::get(context))
             << "the step '" << name << "' cannot be disabled: the code is not complete without it";
  }
  return success();
}

void disableKernels(ModuleOp module, ArrayRef<std::string> kernels) {
  module.walk([&](loop::TileOp tile) {
    if (tile.getMicrokernel() && llvm::is_contained(kernels, *tile.getMicrokernel()))
      tile.removeMicrokernelAttr();
  });
}

bool isIdle(const Step &step, ModuleOp module) {
  return step.concerns &&
         !module.walk([&](Operation *op) { return WalkResult(failure(step.concerns(op))); })
              .wasInterrupted();
}

PipelineResult runStep(ModuleOp module, Step step, StringRef name) {
  auto blobs = referencedBlobs(module);
  PassManager manager(module.getContext());
  manager.addPass(std::move(step.pass));
  PipelineResult result = failed(manager.run(module))     ? step.blame
                          : failed(verifySources(module)) ? PipelineResult::CompilerBug
                                                          : PipelineResult::Success;
  if (result == PipelineResult::CompilerBug)
    emitError(UnknownLoc::get(module.getContext())) << "in the step '" << name << "'";
  releaseUnusedConstants(module, blobs);
  return result;
}

} // namespace

bool namesStep(ArrayRef<std::string> names, StringRef step) {
  return llvm::is_contained(names, step) || llvm::is_contained(names, step.split('.').first);
}

void setPipelineExtension(PipelineExtension extension) { pipelineExtension = extension; }

std::vector<std::string> pipelineSteps(const Target &target, const PipelineOptions &options) {
  return namesOf(optimisingSteps(target, options));
}

PipelineResult runPipeline(ModuleOp module, const Target &target, const PipelineOptions &options) {
  target.bindTo(module);
  Steps steps = optimisingSteps(target, options);
  if (failed(checkDisabled(module.getContext(), namesOf(steps), options.disabledSteps)))
    return PipelineResult::UserError;
  if (!options.referenceAfter.empty()) {
    std::vector<std::string> names = namesOf(steps);
    names.insert(names.begin(), "import");
    auto last = llvm::find(names, options.referenceAfter);
    if (last == names.end()) {
      emitError(UnknownLoc::get(module.getContext()))
          << "there is no step '" << options.referenceAfter << "'; the steps are "
          << llvm::join(names, ", ");
      return PipelineResult::UserError;
    }
    steps.resize(last - names.begin());
    addReferenceSteps(steps);
    addCallingConventionSteps(steps, target);
  }
  for (auto [step, name] : llvm::zip(steps, namesOf(steps))) {
    if (namesStep(options.disabledSteps, name))
      continue;
    if (options.admitsStep && !options.admitsStep(name, module))
      continue;
    if (failed(configure(module.getContext(), *step.pass, name, options)))
      return PipelineResult::UserError;
    if (options.onStep)
      options.onStep(name);
    if (isIdle(step, module)) {
      if (options.observer)
        options.observer->idleStep(name, module);
      if (options.onStepDone)
        options.onStepDone(name, module);
      continue;
    }
    if (options.observer)
      options.observer->beforeStep(name, *step.pass, module);
    if (PipelineResult result = runStep(module, std::move(step), name);
        result != PipelineResult::Success)
      return result;
    if (name == "tile-dispatch" && !options.disabledKernels.empty())
      disableKernels(module, options.disabledKernels);
    if (options.observer)
      options.observer->afterStep(name, module);
    if (options.onStepDone)
      options.onStepDone(name, module);
  }
  return PipelineResult::Success;
}

void registerPassesAndPipelines() {
  registerAnalysisPasses();
  registerGraphFoldPasses();
  registerGraphQuantizePasses();
  registerGraphProductsPasses();
  registerGraphLayoutPasses();
  registerGraphFusePasses();
  registerTargetC7xPasses();
  registerLoopBufferizePasses();
  registerLoopTilePasses();
  registerLoopDmaPasses();
  registerLoopStoragePasses();
  registerLoopThreadsPasses();
  registerLoopLegalizePasses();
  registerLoopSimplifyPasses();
  registerLoopAbiPasses();
  registerTransformsPasses();
  auto addAll = [](OpPassManager &manager, Steps steps) {
    for (Step &step : steps)
      manager.addPass(std::move(step.pass));
  };
  PassPipelineRegistration<>("ferrule-reference", "Lower to plain loops with no optimisation",
                             [=](OpPassManager &manager) {
                               Steps steps;
                               addReferenceSteps(steps);
                               addAll(manager, std::move(steps));
                             });
}

} // namespace ferrule
