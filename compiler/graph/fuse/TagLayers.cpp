#include "analysis/Sources.h"
#include "graph/fuse/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/LayerTag.h"
#include "graph/support/QuantizationParameters.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TAGLAYERSPASS
#include "graph/fuse/Passes.h.inc"

namespace {

/// Whether `op` gives real numbers, or integers that stand for them, to another node.
bool isOutputOfNode(Operation &op) {
  if (op.getNumResults() != 1 || !isa<RankedTensorType>(op.getResult(0).getType()) ||
      isa<tensor::EmptyOp, tensor::ExtractSliceOp>(op))
    return false;
  auto quantize = dyn_cast<nn::QuantizeOp>(op);
  if (quantize ? QuantizationParameters::of(quantize).axis.has_value()
               : !getElementTypeOrSelf(op.getResult(0)).isF32())
    return false;
  return llvm::any_of(op.getUsers(),
                      [&](Operation *user) { return user->getLoc() != op.getLoc(); });
}

struct TagLayers : impl::TagLayersPassBase<TagLayers> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (!entry)
      return;
    llvm::MapVector<Location, SmallVector<Operation *, 1>> outputsOfNode;
    for (Operation &op : entry.front())
      if (isOutputOfNode(op))
        outputsOfNode[op.getLoc()].push_back(&op);
    for (auto &[loc, outputs] : outputsOfNode) {
      SmallVector<Source> sources = sourcesOf(loc);
      if (outputs.size() != 1 || sources.size() != 1 || sources.front().name.empty())
        continue;
      Operation *op = outputs.front();
      LayerTag tag{sources.front().name,
                   llvm::to_vector(llvm::seq(tensorType(op->getResult(0)).getRank()))};
      if (auto quantize = dyn_cast<nn::QuantizeOp>(op)) {
        tag.quantization = {quantize.getScales().front(), quantize.getZeroPoints().front()};
        tag.isUnsigned = quantize.getIsUnsigned();
      }
      tag.attachTo(op);
    }
  }
};

} // namespace
} // namespace ferrule
