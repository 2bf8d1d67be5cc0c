#include "driver/WeightGrowth.h"

#include "ir/Loop.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace ferrule {
namespace {

/// A cause is named if it adds this many bytes, and this share of the weights.
constexpr int64_t kLeastGrownBytes = 4096;
constexpr double kLeastGrownShare = 0.1;

struct Constants {
  int64_t bytes = 0;
  /// Whether some layer sums 16-bit weights in 32 bits, which only those that were bytes allow.
  bool widensBytes = false;

  explicit Constants(ModuleOp module) {
    DenseSet<const char *> seen;
    module.walk([&](Operation *op) {
      Attribute elements;
      if (auto constant = dyn_cast<arith::ConstantOp>(op); constant && !constant->use_empty())
        elements = constant.getValue();
      else if (auto global = dyn_cast<memref::GlobalOp>(op))
        elements = global.getInitialValueAttr();
      std::optional<ConstantData> data =
          isa_and_nonnull<ElementsAttr>(elements) ? ConstantData::of(elements) : std::nullopt;
      if (data && seen.insert(data->bytes().data()).second)
        bytes += std::ssize(data->bytes());
      if (auto layer = dyn_cast<nn::AccumulatingOpInterface>(op); layer && op->getNumOperands() > 2)
        widensBytes |= layer.getAccumulatorType().isInteger(32) &&
                       getElementTypeOrSelf(op->getOperand(1)).isInteger(16);
    });
  }
};

std::string causeOf(StringRef pass, const Constants &after) {
  if (pass == "tile-layers" && after.widensBytes)
    return "this processor multiplies 8-bit weights as 16 bits";
  if (after.widensBytes && (pass == "fold-constants" || pass.starts_with("lower-")))
    return "less their zero point, 8-bit weights need 16 bits";
  return llvm::StringSwitch<std::string>(pass)
      .Case("import", "narrow or sparse weights are stored in full, or an operator needs tables")
      .Case("fold-constants",
            "weights that the model dequantises or computes are stored as results")
      .Case("lower-qdq", "less their zero point, weights need more bits")
      .Case("keep-weights-in-blocks", "weights in blocks are padded to whole blocks and panels")
      .Case("offload-mma", "the MMA reads its weights padded, or in 16 bits")
      .Case("tile-winograd",
            "Winograd layers keep transformed weights too; -winograd=0 avoids that")
      .Case("tile-layers", "the kernels read weights that are padded to whole vectors")
      .Default(("the step '" + pass + "' makes copies of weights").str());
}

} // namespace

WeightGrowth::WeightGrowth(ModuleOp imported, std::optional<int64_t> storedBytes)
    : bytes(storedBytes ? *storedBytes : Constants(imported).bytes) {
  afterStep("import", imported);
}

void WeightGrowth::afterStep(StringRef step, ModuleOp module) {
  Constants now(module);
  int64_t change = now.bytes - std::exchange(bytes, now.bytes);
  if (change > 0)
    added.push_back({change, causeOf(step.split('.').first, now)});
  while (change < 0 && !added.empty()) {
    int64_t undone = std::min(-change, added.back().bytes);
    change += undone;
    added.back().bytes -= undone;
    if (added.back().bytes == 0)
      added.pop_back();
  }
}

std::vector<GrownWeights> WeightGrowth::causes() const {
  std::map<std::string, int64_t> byReason;
  for (const GrownWeights &growth : added)
    byReason[growth.reason] += growth.bytes;
  std::vector<GrownWeights> causes;
  for (const auto &[reason, count] : byReason)
    if (count >= kLeastGrownBytes &&
        static_cast<double>(count) >= kLeastGrownShare * static_cast<double>(bytes))
      causes.push_back({count, reason});
  std::ranges::sort(causes, std::greater(), &GrownWeights::bytes);
  return causes;
}

} // namespace ferrule
