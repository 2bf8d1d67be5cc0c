#include "analysis/Sources.h"
#include "graph/quantize/Passes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"
#include "graph/support/Elementwise.h"
#include "graph/support/Movement.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_EXPLAINFLOATLAYERSPASS
#include "graph/quantize/Passes.h.inc"

namespace {

bool isFloatTensor(Value value) {
  return isa<TensorType>(value.getType()) && isa<FloatType>(getElementTypeOrSelf(value));
}

bool isDequantized(Value value) { return value.getDefiningOp<nn::DequantizeOp>(); }

/// A dequantize of an input does not count: a float model may take a camera's bytes.
bool isQuantizedModel(ModuleOp module) {
  return module
      .walk([](Operation *op) {
        auto accumulating = dyn_cast<nn::AccumulatingOpInterface>(op);
        bool quantized =
            isa<nn::QuantizeOp, nn::RoundSaturateOp>(op) ||
            (isa<nn::DequantizeOp>(op) && isConstant(op->getOperand(0))) ||
            (isa<nn::ConvOp, nn::MatmulOp>(op) && !isFloatTensor(accumulating.getInput()));
        return quantized ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

/// The tensors that `op` reads and that are only known when the model runs.
SmallVector<Value> activationsOf(Operation *op) {
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    used.set_subtract(destinationStyle.getDpsInits());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return llvm::filter_to_vector(used, [](Value value) {
    return isa<TensorType>(value.getType()) && !isConstantOrDequantized(value);
  });
}

/// The operations that only rearrange dequantised values on their way to the caller. They let the
/// parts of one output, such as boxes and scores, each keep a scale of its own.
DenseSet<Operation *> findOutputAssembly(Block &block) {
  SetVector<Operation *> moves;
  for (Operation &op : block) {
    std::optional<Movement> movement = isa<nn::PoolOp>(op) ? std::nullopt : Movement::of(&op);
    if (movement && llvm::all_of(movement->sources(), [&](OpOperand *source) {
          return isDequantized(source->get()) || isConstant(source->get()) ||
                 moves.contains(source->get().getDefiningOp());
        }))
      moves.insert(&op);
  }
  DenseSet<Operation *> assembly;
  for (Operation *op : llvm::reverse(moves))
    if (llvm::all_of(op->getUsers(), [&](Operation *user) {
          return isa<func::ReturnOp>(user) || assembly.contains(user);
        }))
      assembly.insert(op);
  return assembly;
}

bool isFloatLayer(Operation *op) {
  if (!isa<nn::AccumulatingOpInterface, linalg::GenericOp, tensor::ConcatOp, tensor::PadOp>(op))
    return false;
  // The QUANTIZE of a .tflite model, which is no `nn.quantize` since its ties go away from zero.
  if (asElementwise(op) && !op->getRegion(0).getOps<math::RoundOp>().empty() &&
      !op->getRegion(0).getOps<nn::RoundSaturateOp>().empty())
    return false;
  // Normalising a float input becomes part of the loop that quantises it.
  if (llvm::any_of(sourcesOf(op->getLoc()),
                   [](const Source &source) { return source.op == kPreprocessOperator; }) &&
      asElementwise(op) && isa_and_nonnull<nn::QuantizeOp>(soleUser(op->getResult(0))))
    return false;
  SmallVector<Value> activations = activationsOf(op);
  if (llvm::any_of(activations, isFloatTensor))
    return true;
  // Scaling an integer layer's sums is its dequantize.
  return llvm::any_of(op->getResults(), isFloatTensor) &&
         llvm::any_of(activations, [](Value value) {
           return !value.getDefiningOp<nn::AccumulatingOpInterface>();
         });
}

/// Whether `op` multiplies integers that float arithmetic made, where others have an `nn.quantize`.
bool isScaledAtRunTime(Operation *op) {
  if (!isa<nn::ConvOp, nn::MatmulOp>(op) || isFloatTensor(op->getOperand(0)))
    return false;
  Operation *source = op->getOperand(0).getDefiningOp();
  while (source && !isFloatLayer(source) && (isReshape(source) || asParallel(source)))
    source = source->getOperand(0).getDefiningOp();
  return source && isFloatLayer(source);
}

/// Such products, with their epilogues, and the elementwise work that serves only them.
DenseSet<Operation *> findRunTimeScaling(Block &block) {
  DenseSet<Operation *> found;
  auto isFound = [&](Value value) { return found.contains(value.getDefiningOp()); };
  auto isEpilogue = [&](linalg::GenericOp op) {
    OpOperand *input = epilogueInput(op, /*throughChain=*/true);
    SmallVector<Value> activations = activationsOf(op);
    return (input && isFound(input->get())) ||
           (!activations.empty() && llvm::all_of(activations, isFound));
  };
  for (Operation &op : block)
    if (linalg::GenericOp elementwise = asElementwise(&op);
        elementwise ? isEpilogue(elementwise) : isScaledAtRunTime(&op))
      found.insert(&op);
  for (Operation &op : llvm::reverse(block))
    if ((isReshape(&op) || asParallel(&op)) && !op.use_empty() &&
        llvm::all_of(op.getUsers(), [&](Operation *user) { return found.contains(user); }))
      found.insert(&op);
  return found;
}

StringRef reasonFor(Operation *op) {
  if (isa<nn::ConvOp, nn::MatmulOp>(op) && !isDequantized(op->getOperand(1)))
    return isConstant(op->getOperand(1)) ? "its weights are not quantised"
                                         : "its second operand is not quantised";
  if (!llvm::all_of(activationsOf(op), isDequantized))
    return "its input is not quantised";
  if (isa<linalg::GenericOp>(op) && !asParallel(op))
    return "this reduction has no integer form";
  return "its result is not quantised";
}

struct ExplainFloatLayers : impl::ExplainFloatLayersPassBase<ExplainFloatLayers> {
  using ExplainFloatLayersPassBase::ExplainFloatLayersPassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<Operation *> layers;
    DenseSet<Operation *> scaling;
    for (Block *block : graphBlocks(module)) {
      DenseSet<Operation *> assembly = findOutputAssembly(*block);
      scaling.insert_range(findRunTimeScaling(*block));
      for (Operation &op : *block)
        if (isFloatLayer(&op) && !assembly.contains(&op) &&
            (requireInteger || !scaling.contains(&op)))
          layers.push_back(&op);
    }
    if (!isQuantizedModel(module)) {
      if (requireInteger && !layers.empty()) {
        emitError(module.getLoc(), "integer layers are required, but the model is not quantised; "
                                   "'ferrule quantize' makes one that is");
        signalPassFailure();
      }
      return;
    }

    DenseMap<Location, std::string> declined;
    for (const Decline &decline : recordedDeclines(module))
      declined[decline.loc] = decline.reason;
    // A node may be several operations, and an epilogue is part of the layer before it.
    DenseSet<Location> explained;
    for (Operation *op : layers) {
      linalg::GenericOp elementwise = asElementwise(op);
      OpOperand *input = elementwise ? epilogueInput(elementwise, /*throughChain=*/true) : nullptr;
      if ((input && isFloatLayer(input->get().getDefiningOp())) ||
          !explained.insert(op->getLoc()).second)
        continue;
      StringRef usual =
          scaling.contains(op) ? "it serves a layer whose scales a run finds" : reasonFor(op);
      std::string reason = declined.lookup_or(op->getLoc(), usual.str());
      recordDecline(op, op->getLoc(), reason);
      if (requireInteger) {
        emitError(op->getLoc()) << "stays in float: " << reason;
        signalPassFailure();
      }
    }
  }
};

} // namespace
} // namespace ferrule
