#include "analysis/Bounds.h"
#include "analysis/Decisions.h"
#include "analysis/Sizes.h"
#include "graph/products/Passes.h"
#include "graph/support/ConstantArrays.h"
#include "graph/support/Editing.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_TRIMTAPSPASS
#include "graph/products/Passes.h.inc"

namespace {

/// `i` is 0 for the rows, and 1 for the columns.
void trimTaps(nn::ConvOp conv, unsigned i) {
  SmallVector<int64_t> pads(conv.getPads());
  int64_t dilation = conv.getDilations()[i];
  if (std::max(pads[i], pads[i + 2]) < dilation)
    return;
  OpBuilder builder(conv);
  auto axes = nn::ImageAxes::of(conv.getLayout());
  auto boundsAlong = [&](Value image) {
    return boundsOf(sizesOf(builder, conv.getLoc(), image)[i == 0 ? axes.height : axes.width]);
  };
  std::optional<Interval> input = boundsAlong(conv.getInput());
  std::optional<Interval> output = boundsAlong(conv.getOutput());
  if (!input || !output)
    return;

  // A tap is idle if the last window has it before the image, or the first window after it.
  int64_t taps = conv.getWeights().getType().getDimSize(2 + i);
  int64_t lastStart = (output->max - 1) * conv.getStrides()[i] - pads[i];
  int64_t lastPixel = (input->max - 1) * conv.getInputDilations()[i];
  int64_t first = 0, end = taps;
  for (; first + 1 < end && pads[i] >= dilation && lastStart + first * dilation < 0; ++first)
    pads[i] -= dilation;
  for (; first + 1 < end && pads[i + 2] >= dilation &&
         (end - 1) * dilation - conv.getPads()[i] > lastPixel;
       --end)
    pads[i + 2] -= dilation;
  if (end - first == taps)
    return;
  conv.getWeightsMutable().assign(
      gatherConstant(builder, conv.getWeights(), 2 + i, llvm::to_vector(llvm::seq(first, end))));
  conv.setPads(pads);
  noteDecision(conv.getLoc(), llvm::formatv("keeps {0} of its window's {1} {2}; the others only "
                                            "ever read padding",
                                            end - first, taps, i == 0 ? "rows" : "columns"));
}

struct TrimTaps : impl::TrimTapsPassBase<TrimTaps> {
  void runOnOperation() override {
    editGraph(getOperation(), [](Operation *op) {
      if (auto conv = dyn_cast<nn::ConvOp>(op); conv && isConstant(conv.getWeights()))
        for (unsigned i : {0, 1})
          trimTaps(conv, i);
    });
  }
};

} // namespace
} // namespace ferrule
