#include "analysis/ControlFlow.h"
#include "analysis/Signature.h"
#include "analysis/Sources.h"
#include "ir/Constants.h"
#include "ir/Sequential.h"
#include "loop/bufferize/Passes.h"
#include "loop/support/Macs.h"
#include "loop/support/View.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FORMLAYERSPASS
#include "loop/bufferize/Passes.h.inc"

namespace {

/// Whether `op` does work when the model runs, and is not yet in a layer.
bool computes(Operation &op) {
  return !isMemoryEffectFree(&op) && !op.hasTrait<OpTrait::IsTerminator>() &&
         !isa<memref::AllocOp, memref::AllocaOp, func::CallOp, loop::ScopeOp, loop::AssertOp>(op);
}

std::string nameOf(Type type) {
  std::string name;
  llvm::raw_string_ostream(name) << type;
  return name;
}

loop::LayerInfo describeConv(nn::ConvOp conv) {
  ArrayRef<int64_t> weights = conv.getWeights().getType().getShape();
  bool isDepthwise = weights[1] == 1 && conv.getGroups() == weights[0] && weights[0] > 1;
  return {isDepthwise ? "depthwise_conv" : "conv", nameOf(getElementTypeOrSelf(conv.getInput()))};
}

/// Unlike a cast, or a choice between floats by a mask.
bool scalesIntegers(Block &body) {
  return !body.getOps<arith::MulFOp>().empty() &&
         llvm::any_of(body, llvm::IsaPred<arith::SIToFPOp, arith::UIToFPOp>);
}

loop::LayerInfo describeLinalg(linalg::LinalgOp op) {
  Type output = getElementTypeOrSelf(op.getDpsInits().front());
  // The widest value that is computed at run time decides, so that one float operand shows.
  Type operand;
  auto weigh = [&](Value value) {
    if (!isa<MemRefType>(value.getType()) ||
        loop::underlyingBuffer(value).getDefiningOp<memref::GetGlobalOp>())
      return;
    if (!operand || isa<FloatType>(getElementTypeOrSelf(value)))
      operand = getElementTypeOrSelf(value);
  };
  llvm::for_each(op.getDpsInputs(), weigh);
  op->walk([&](memref::LoadOp load) { weigh(load.getMemRef()); });
  operand = operand ? operand : output;

  bool rounds = !op.getBlock()->getOps<nn::RoundSaturateOp>().empty() ||
                !op.getBlock()->getOps<math::RoundOp>().empty();
  bool picksElement = isa_and_present<memref::LoadOp>(
      op.getBlock()->getTerminator()->getOperand(0).getDefiningOp());
  StringRef kernel = "elementwise";
  if (isa<linalg::FillOp>(op))
    kernel = "fill";
  else if (op.getNumReductionLoops() > 0)
    kernel = "reduce";
  else if (llvm::hasSingleElement(*op.getBlock()))
    kernel = "copy";
  else if (isa<FloatType>(operand) && rounds && isa<IntegerType>(output))
    kernel = "quantize";
  else if (picksElement)
    return {"gather", nameOf(output)};
  else if (isa<IntegerType>(operand) && isa<FloatType>(output) && scalesIntegers(*op.getBlock()))
    kernel = "dequantize";
  return {kernel.str(), nameOf(operand)};
}

loop::LayerInfo describe(Operation *main) {
  return TypeSwitch<Operation *, loop::LayerInfo>(main)
      .Case(describeConv)
      .Case([](nn::MatmulOp op) -> loop::LayerInfo {
        return {"matmul", nameOf(getElementTypeOrSelf(op.getInput()))};
      })
      .Case([](nn::BlockMatmulOp op) -> loop::LayerInfo {
        return {"block_matmul", op.getQuantizesInput() ? "i8" : "f32"};
      })
      .Case([](nn::PoolOp op) -> loop::LayerInfo {
        return {op.getKind() == nn::PoolKind::Max ? "max_pool" : "average_pool",
                nameOf(getElementTypeOrSelf(op.getInput()))};
      })
      .Case(describeLinalg)
      .Case([](nn::SequentialOp op) -> loop::LayerInfo {
        return {op.getKernel().str(), nameOf(getElementTypeOrSelf(op.getOutputs().front()))};
      })
      .Case([](memref::CopyOp op) -> loop::LayerInfo {
        return {"copy", nameOf(getElementTypeOrSelf(op.getSource()))};
      })
      .Default(loop::LayerInfo{"loops", "f32"});
}

/// How much of a layer's character an operation gives it.
int importance(Operation *op) {
  if (isa<nn::AccumulatingOpInterface, nn::SequentialOp>(op))
    return 4;
  if (isa<linalg::FillOp, memref::CopyOp>(op))
    return isa<memref::CopyOp>(op) ? 1 : 0;
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && structured.getNumReductionLoops() > 0 ? 3 : 2;
}

/// An operation joins the next if it stands for nothing else, as a border's fill does.
bool joins(Operation *op, Operation *next) {
  if (isa<nn::AccumulatingOpInterface>(op))
    return false;
  SmallVector<Source> sources = sourcesOf(next->getLoc());
  return llvm::all_of(sourcesOf(op->getLoc()),
                      [&](const Source &source) { return llvm::is_contained(sources, source); });
}

void formLayer(ArrayRef<Operation *> ops) {
  Operation *main = *llvm::max_element(
      ops, [](Operation *a, Operation *b) { return importance(a) < importance(b); });
  Location loc = fuseSources({main->getLoc(), ops.back()->getLoc()});
  SmallVector<Source> sources = sourcesOf(loc);
  loop::LayerInfo info = describe(main);
  for (Operation *op : ops)
    info.macs += macsOf(op);
  bool isNamed = !sources.empty() && !sources.front().name.empty();
  OpBuilder builder(ops.back());
  auto scope = loop::ScopeOp::create(builder, loc, isNamed ? sources.front().name : info.kernel);
  scope.setLayerAttr(info.toAttribute(builder.getContext()));
  for (Operation *op : ops)
    op->moveBefore(scope.getBody(), scope.getBody()->end());
}

struct FormLayers : impl::FormLayersPassBase<FormLayers> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry)
      return;
    SmallVector<Operation *> layer;
    auto finish = [&] {
      if (!layer.empty())
        formLayer(std::exchange(layer, {}));
    };
    for (Block *block : layerBlocks(entry)) {
      for (Operation &op : llvm::make_early_inc_range(*block)) {
        if (!computes(op) && !isa<loop::ScopeOp, func::CallOp, loop::AssertOp>(op))
          continue;
        // A scope has no results, so an operation that has some stays between the layers.
        bool isMember = computes(op) && op.getNumResults() == 0 && !isControlFlow(&op);
        if (!layer.empty() && (!isMember || !joins(layer.back(), &op)))
          finish();
        if (isMember)
          layer.push_back(&op);
      }
      finish();
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
