#include "loop/simplify/Passes.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_CONVERTSSAPASS
#include "loop/simplify/Passes.h.inc"

namespace {

void promote(memref::AllocaOp variable) {
  if (!variable.getType().hasStaticShape() || variable.getType().getNumElements() != 1)
    return;
  Block *block = variable->getBlock();
  SmallVector<memref::StoreOp> stores;
  SmallVector<memref::LoadOp> loads;
  for (Operation *user : variable->getUsers()) {
    if (auto store = dyn_cast<memref::StoreOp>(user); store && user->getBlock() == block)
      stores.push_back(store);
    else if (auto load = dyn_cast<memref::LoadOp>(user))
      loads.push_back(load);
    else
      return;
  }
  llvm::sort(stores, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  auto storesBefore = [&](Operation *load) {
    Operation *statement = block->findAncestorOpInBlock(*load);
    return ArrayRef(stores).take_while(
        [&](memref::StoreOp store) { return store->isBeforeInBlock(statement); });
  };
  if (llvm::any_of(loads, [&](Operation *load) { return storesBefore(load).empty(); }))
    return;
  for (memref::LoadOp load : loads) {
    memref::StoreOp last = storesBefore(load).back();
    load.replaceAllUsesWith(last.getValue());
  }
  for (Operation *user : llvm::make_early_inc_range(variable->getUsers()))
    user->erase();
  variable.erase();
}

struct ConvertSsa : impl::ConvertSsaPassBase<ConvertSsa> {
  void runOnOperation() override {
    SmallVector<memref::AllocaOp> variables;
    getOperation().walk([&](memref::AllocaOp variable) { variables.push_back(variable); });
    llvm::for_each(variables, promote);
  }
};

} // namespace
} // namespace ferrule
