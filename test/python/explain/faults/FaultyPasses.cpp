// Passes that each make one plausible mistake. FERRULE_FAULT=FAULT:NODE adds the pass FAULT to the
// pipeline, and it damages the first operation that it can of those that stand for NODE.
#include "analysis/Sources.h"
#include "driver/Pipeline.h"
#include "ir/Constants.h"
#include "ir/Loop.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <csignal>

using namespace mlir;

namespace ferrule {
namespace {

bool dropBias(Operation *op) {
  auto conv = dyn_cast<nn::ConvOp>(op);
  if (!conv || !conv.getBias())
    return false;
  conv.getBiasMutable().clear();
  return true;
}

bool shiftPadding(Operation *op) {
  auto conv = dyn_cast<nn::ConvOp>(op);
  if (!conv || conv.getPads()[0] == 0)
    return false;
  ArrayRef<int64_t> pads = conv.getPads();
  conv.setPads(ArrayRef<int64_t>{0, pads[1], pads[0] + pads[2], pads[3]});
  return true;
}

bool reverseWeights(Operation *op) {
  auto conv = dyn_cast<nn::ConvOp>(op);
  std::optional<ConstantData> data = conv ? ConstantData::of(conv.getWeights()) : std::nullopt;
  if (!data || !getElementTypeOrSelf(conv.getWeights()).isF32())
    return false;
  OpBuilder builder(op);
  conv.getWeightsMutable().assign(createConstant<float>(
      builder, op->getLoc(), conv.getWeights().getType(),
      std::vector<float>(data->as<float>().rbegin(), data->as<float>().rend())));
  return true;
}

bool sumForMax(Operation *op) {
  auto pool = dyn_cast<nn::PoolOp>(op);
  if (!pool || pool.getKind() != nn::PoolKind::Max)
    return false;
  pool.setKind(nn::PoolKind::Sum);
  return true;
}

bool subtractForAdd(Operation *op) {
  return op
      ->walk([](arith::AddFOp add) {
        OpBuilder builder(add);
        add.replaceAllUsesWith(
            arith::SubFOp::create(builder, add.getLoc(), add.getLhs(), add.getRhs()).getResult());
        add.erase();
        return WalkResult::interrupt();
      })
      .wasInterrupted();
}

bool dropEpilogue(Operation *op) {
  auto conv = dyn_cast<nn::ConvOp>(op);
  if (!conv || conv.getEpilogue().empty() || !conv.getAccumulatorType().isF32())
    return false;
  Block &body = conv.getEpilogue().front();
  body.getTerminator()->setOperand(0, body.getArgument(0));
  return true;
}

bool shiftZeroPoint(Operation *op) {
  constexpr int64_t kShift = 9;
  return op
      ->walk([](nn::RoundSaturateOp round) {
        round.setZeroPoint(round.getZeroPoint() + kShift);
        return WalkResult::interrupt();
      })
      .wasInterrupted();
}

bool fillWithOnes(Operation *op) {
  auto fill = dyn_cast<linalg::FillOp>(op);
  if (!fill || !fill.value().getType().isF32())
    return false;
  OpBuilder builder(op);
  op->setOperand(0, arith::ConstantOp::create(builder, op->getLoc(), builder.getF32FloatAttr(1)));
  return true;
}

bool dropTileBias(Operation *op) {
  auto tile = dyn_cast<loop::TileOp>(op);
  if (!tile || !tile.getBias())
    return false;
  tile.getBiasMutable().clear();
  return true;
}

bool skipFirstChannel(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  if (!loop || !mark::kVectorize.isOn(op))
    return false;
  OpBuilder builder(op);
  loop.setLowerBound(arith::ConstantIndexOp::create(builder, op->getLoc(), 1));
  return true;
}

bool dropVectorStore(Operation *op) {
  if (!isa<loop::StoreOp>(op))
    return false;
  op->erase();
  return true;
}

/// Not a miscompile: the check after the pass catches it, as a bug in the compiler.
bool loseSource(Operation *op) {
  op->setLoc(UnknownLoc::get(op->getContext()));
  return !op->hasTrait<OpTrait::ConstantLike>();
}

bool crash(Operation *) { return raise(SIGSEGV) == 0; }

/// The volatile keeps the frames from being folded into a loop.
bool overflowStack(Operation *op) {
  Operation *volatile kept = op;
  return kept == nullptr || (overflowStack(kept) && kept != nullptr);
}

struct Fault {
  StringRef name, after;
  bool (*damage)(Operation *);
};

constexpr Fault kFaults[] = {
    {"drop-bias", "simplify-graph.2", dropBias},
    {"subtract-for-add", "fold-constants", subtractForAdd},
    {"reverse-weights", "fold-into-weights", reverseWeights},
    {"shift-zero-point", "lower-qdq", shiftZeroPoint},
    {"shift-padding", "convert-layout", shiftPadding},
    {"drop-epilogue", "fuse-epilogues", dropEpilogue},
    {"sum-for-max", "route-channels", sumForMax},
    {"fill-with-ones", "bufferize", fillWithOnes},
    {"drop-tile-bias", "tile-layers", dropTileBias},
    {"skip-first-channel", "tile-dispatch", skipFirstChannel},
    {"drop-vector-store", "vectorize-loop", dropVectorStore},
    {"lose-source", "convert-layout", loseSource},
    {"crash", "convert-layout", crash},
    {"overflow-stack", "convert-layout", overflowStack},
};

struct FaultyPass : PassWrapper<FaultyPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FaultyPass)

  FaultyPass(const Fault &fault, StringRef node) : fault(fault), node(node) {}
  [[nodiscard]] StringRef getArgument() const override { return fault.name; }

  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      bool isChosen = llvm::any_of(sourcesOf(op->getLoc()),
                                   [&](const Source &source) { return source.name == node; });
      return isChosen && fault.damage(op) ? WalkResult::interrupt() : WalkResult::advance();
    });
  }

  const Fault &fault;
  std::string node;
};

std::unique_ptr<Pass> faultAfter(StringRef step) {
  auto [name, node] = StringRef(std::getenv("FERRULE_FAULT")).split(':');
  for (const Fault &fault : kFaults)
    if (fault.name == name && fault.after == step)
      return std::make_unique<FaultyPass>(fault, node);
  return nullptr;
}

[[maybe_unused]] const bool kIsInstalled = (setPipelineExtension(faultAfter), true);

} // namespace
} // namespace ferrule
