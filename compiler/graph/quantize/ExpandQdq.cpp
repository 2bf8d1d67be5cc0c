#include "graph/quantize/Passes.h"
#include "graph/support/LayerTag.h"
#include "ir/NN.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_EXPANDQDQPASS
#include "graph/quantize/Passes.h.inc"

namespace {

struct ExpandQdq : impl::ExpandQdqPassBase<ExpandQdq> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    auto expand = [&](auto op) {
      rewriter.setInsertionPoint(op);
      Value expanded = op.expand(rewriter);
      if (std::optional<LayerTag> tag = LayerTag::of(op))
        tag->attachTo(expanded.getDefiningOp());
      rewriter.replaceOp(op, expanded);
    };
    getOperation().walk([&](nn::CompositeOp op) { op.inlineBody(rewriter); });
    getOperation().walk([&](nn::QuantizeOp op) { expand(op); });
    getOperation().walk([&](nn::DequantizeOp op) { expand(op); });
    getOperation().walk([&](nn::DequantizeBlocksOp op) { expand(op); });
  }
};

} // namespace
} // namespace ferrule
