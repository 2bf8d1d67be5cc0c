#include "analysis/ControlFlow.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace ferrule {
namespace {

void visitSteps(Operation *owner, function_ref<void(Operation *)> visit) {
  for (Region &region : owner->getRegions()) {
    for (Operation &op : region.getOps()) {
      visit(&op);
      if (isControlFlow(&op))
        visitSteps(&op, visit);
    }
  }
}

} // namespace

SmallVector<Block *> layerBlocks(func::FuncOp entry) {
  SmallVector<Block *> blocks{&entry.front()};
  visitSteps(entry, [&](Operation *op) {
    if (isControlFlow(op))
      for (Region &region : op->getRegions())
        llvm::append_range(blocks, llvm::make_pointer_range(region));
  });
  return blocks;
}

SmallVector<Operation *> stepsOf(func::FuncOp entry) {
  SmallVector<Operation *> steps;
  visitSteps(entry, [&](Operation *op) {
    if (!isControlFlow(op))
      steps.push_back(op);
  });
  return steps;
}

Timeline::Timeline(func::FuncOp entry) : order(stepsOf(entry)) {
  for (auto [number, step] : llvm::enumerate(order)) {
    auto now = static_cast<int64_t>(number);
    for (Operation *op = step; op != entry; op = op->getParentOp())
      spans.try_emplace(op, now, now).first->second.second = now;
  }
}

std::pair<int64_t, int64_t> Timeline::span(Operation *step, Operation *declaration) const {
  Operation *widest = step;
  for (Operation *op = step->getParentOp(); !op->isAncestor(declaration); op = op->getParentOp())
    if (!isa<scf::IfOp>(op))
      widest = op;
  return spans.lookup(widest);
}

} // namespace ferrule
