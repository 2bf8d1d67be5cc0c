#include "ir/Marks.h"
#include "loop/threads/DeviceRegions.h"
#include "loop/threads/Passes.h"
#include "target/Target.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_VERIFYMEMORYPASS
#include "loop/threads/Passes.h.inc"

namespace {

bool isDeviceOnly(Value declaration) {
  auto type = dyn_cast<MemRefType>(declaration.getType());
  if (!type)
    return false;
  Attribute space = type.getMemorySpace();
  if (Operation *op = declaration.getDefiningOp()) {
    if (isa<loop::FastMemoryOp>(op) || mark::kFast.isOn(op)) {
      // A CPU that was given a fast memory reaches it from any thread.
      Target target = Target::of(op);
      return !target.platform.hasHost || target.fastMemory.bytes == 0;
    }
    space = space ? space : mark::kMemory.of(op);
  } else if (auto function = dyn_cast<func::FuncOp>(declaration.getParentBlock()->getParentOp());
             function && !space) {
    space = mark::kMemory.of(function, cast<BlockArgument>(declaration).getArgNumber());
  }
  return space == StringAttr::get(type.getContext(), kDeviceSide);
}

class Checker {
public:
  explicit Checker(ModuleOp module) : symbols(module) {}

  /// Follows `buffer`, an alias of `declaration`, through the host's code.
  void check(Value buffer, Value declaration) {
    if (!seen.insert(buffer).second)
      return;
    for (OpOperand &use : buffer.getUses()) {
      Operation *user = use.getOwner();
      if (runsOnDevice(user) || isa<loop::LaunchOp>(user))
        continue;
      auto call = dyn_cast<func::CallOp>(user);
      auto callee = call ? symbols.lookup<func::FuncOp>(call.getCallee()) : func::FuncOp();
      if (callee && !callee.isExternal()) {
        check(callee.getArgument(use.getOperandNumber()), declaration);
      } else if (isMemoryEffectFree(user)) {
        for (Value alias : user->getResults())
          if (isa<MemRefType>(alias.getType()))
            check(alias, declaration);
      } else if (!isa<loop::DmaStartOp, memref::DeallocOp>(user)) {
        InFlightDiagnostic error =
            user->emitOpError("runs on the host, and uses memory that only the device can reach");
        error.attachNote(declaration.getLoc()) << "the buffer is declared here";
        isValid = false;
      }
    }
  }

  bool isValid = true;

private:
  SymbolTable symbols;
  DenseSet<Value> seen;
};

struct VerifyMemory : impl::VerifyMemoryPassBase<VerifyMemory> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (!Target::isBound(getOperation()))
      return;
    Checker checker(getOperation());
    auto checkAll = [&](ValueRange values) {
      for (Value value : values)
        if (isDeviceOnly(value))
          checker.check(value, value);
    };
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      auto function = dyn_cast<func::FuncOp>(op);
      checkAll(function && !function.isExternal() ? ValueRange(function.getArguments())
                                                  : ValueRange(op->getResults()));
    });
    if (!checker.isValid)
      signalPassFailure();
  }
};

} // namespace
} // namespace ferrule
