#include "ir/Marks.h"
#include "loop/abi/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_ANNOTATEENTRYFUNCPASS
#include "loop/abi/Passes.h.inc"

namespace {

struct AnnotateEntryFunc : impl::AnnotateEntryFuncPassBase<AnnotateEntryFunc> {
  void runOnOperation() override {
    auto functions = llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(),
                                            [](func::FuncOp f) { return !f.isExternal(); });
    if (llvm::any_of(functions, [](func::FuncOp f) { return mark::kEntry.isOn(f); }))
      return;
    if (functions.size() > 1)
      llvm::erase_if(functions, [](func::FuncOp f) { return !f.isPublic(); });
    if (functions.size() == 1)
      mark::kEntry.set(functions.front());
  }
};

} // namespace
} // namespace ferrule
