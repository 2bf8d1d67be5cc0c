#include "analysis/Bounds.h"
#include "analysis/Signature.h"
#include "loop/simplify/ControlOps.h"
#include "loop/simplify/Passes.h"
#include "loop/support/LoopBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_REMOVENOOPPASS
#include "loop/simplify/Passes.h.inc"

namespace {

bool storesWhatIsThere(memref::StoreOp store) {
  auto load = store.getValue().getDefiningOp<memref::LoadOp>();
  if (!load || load->getBlock() != store->getBlock() || load.getMemRef() != store.getMemRef() ||
      !llvm::equal(load.getIndices(), store.getIndices()))
    return false;
  return std::all_of(load->getIterator(), store->getIterator(), [](Operation &op) {
    return isa<memref::LoadOp>(op) || isMemoryEffectFree(&op);
  });
}

void removeIdleStatement(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([](scf::ForOp loop) {
        if (loop.getUnsignedCmp() ||
            (loop.getLowerBound() != loop.getUpperBound() &&
             rangeOf(loop.getLowerBound()).min < rangeOf(loop.getUpperBound()).max))
          return;
        loop.replaceAllUsesWith(loop.getInitArgs());
        loop.erase();
      })
      .Case([](scf::IfOp branch) {
        if (matchPattern(branch.getCondition(), m_Zero()))
          replaceWithSide(branch, /*isThen=*/false);
        else if (branch.getNumResults() == 0 && branch.elseBlock() &&
                 llvm::hasSingleElement(*branch.elseBlock()))
          branch.elseBlock()->erase();
      })
      .Case([](loop::AssertOp check) {
        if (matchPattern(check.getCondition(), m_One()))
          check.erase();
      })
      .Case([](memref::StoreOp store) {
        if (storesWhatIsThere(store))
          store.erase();
      });
}

void removeUnreadBuffers(Operation *root) {
  SmallVector<Operation *> stores;
  root->walk([&](Operation *op) {
    if (isa<memref::AllocOp, memref::AllocaOp>(op) &&
        llvm::all_of(op->getUsers(), llvm::IsaPred<memref::StoreOp>))
      llvm::append_range(stores, op->getUsers());
  });
  for (Operation *store : stores)
    store->erase();
}

/// A task keeps the two arguments that the launch adds to its operands.
bool removeUnusedArguments(func::FuncOp function, ArrayRef<Operation *> callers) {
  bool isTask = llvm::any_of(callers, llvm::IsaPred<loop::LaunchOp>);
  BitVector unused(function.getNumArguments());
  for (BlockArgument argument : function.getArguments().drop_back(isTask ? 2 : 0))
    unused[argument.getArgNumber()] = argument.use_empty();
  if (unused.none() || failed(function.eraseArguments(unused)))
    return false;
  for (Operation *caller : callers) {
    unsigned first = isa<loop::LaunchOp>(caller) ? 1 : 0;
    for (int number = unused.find_last(); number >= 0; number = unused.find_prev(number))
      caller->eraseOperand(first + number);
  }
  return true;
}

bool removeUnusedArguments(ModuleOp module) {
  DenseMap<StringRef, SmallVector<Operation *>> callers;
  module.walk([&](Operation *op) {
    if (auto call = dyn_cast<func::CallOp>(op))
      callers[call.getCallee()].push_back(op);
    else if (auto launch = dyn_cast<loop::LaunchOp>(op))
      callers[launch.getTask()].push_back(op);
  });
  func::FuncOp entry = findEntry(module);
  bool changed = false;
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPrivate() && !function.isExternal() && function != entry &&
        callers.contains(function.getSymName()))
      changed |= removeUnusedArguments(function, callers[function.getSymName()]);
  return changed;
}

void removeIdleLaunches(ModuleOp module) {
  SymbolTable symbols(module);
  module.walk([&](loop::LaunchOp launch) {
    auto task = symbols.lookup<func::FuncOp>(launch.getTask());
    if (!task.isExternal() && llvm::hasSingleElement(task.getBody().getOps()))
      launch.erase();
  });
}

struct RemoveNoOp : impl::RemoveNoOpPassBase<RemoveNoOp> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    eraseDeadCode(module);
    module.walk(removeIdleStatement);
    do {
      removeUnreadBuffers(module);
      eraseDeadCode(module);
    } while (removeUnusedArguments(module));
    removeIdleLaunches(module);
    eraseDeadCode(module);
  }
};

} // namespace
} // namespace ferrule
