#include "ir/Marks.h"
#include "loop/threads/DeviceRegions.h"
#include "loop/threads/Passes.h"
#include "target/Target.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_BINDTARGETPASS
#include "loop/threads/Passes.h.inc"

namespace {

class Classifier {
public:
  explicit Classifier(ModuleOp module) : module(module), symbols(module) {}

  void run() {
    auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
    module.walk([&](Operation *op) {
      if (auto launch = dyn_cast<loop::LaunchOp>(op))
        addToDevice(symbols.lookup<func::FuncOp>(launch.getTask()));
      else if (auto call = dyn_cast<func::CallOp>(op); call && isInDeviceRegion(op))
        addToDevice(calleeOf(call));
    });
    for (func::FuncOp function : functions)
      if (function.isPublic() || !onDevice.contains(function))
        addToHost(function);
    for (auto function : module.getOps<func::FuncOp>()) {
      StringRef side = !onDevice.contains(function) ? kHostSide
                       : onHost.contains(function)  ? kBothSides
                                                    : kDeviceSide;
      mark::kSide.set(function, StringAttr::get(module.getContext(), side));
    }
  }

private:
  func::FuncOp calleeOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCallee());
  }

  void addToDevice(func::FuncOp function) {
    if (onDevice.insert(function).second)
      function.walk([&](func::CallOp call) { addToDevice(calleeOf(call)); });
  }

  void addToHost(func::FuncOp function) {
    if (!onHost.insert(function).second)
      return;
    function.walk([&](func::CallOp call) {
      if (isInDeviceRegion(call))
        return;
      func::FuncOp callee = calleeOf(call);
      if (DenseSet<Operation *> seen; onDevice.contains(callee) && leadsToRegion(callee, seen)) {
        callee = hostCopy(callee);
        call.setCallee(callee.getSymName());
      }
      addToHost(callee);
    });
  }

  bool leadsToRegion(func::FuncOp function, DenseSet<Operation *> &seen) {
    auto stopAtRegion = [&](Operation *op) {
      auto call = dyn_cast<func::CallOp>(op);
      return isDeviceRegion(op) || (call && leadsToRegion(calleeOf(call), seen))
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    };
    return seen.insert(function).second && function.walk(stopAtRegion).wasInterrupted();
  }

  func::FuncOp hostCopy(func::FuncOp function) {
    func::FuncOp &copy = copies[function];
    if (!copy) {
      copy = function.clone();
      copy.setPrivate();
      copy.setSymName((function.getSymName() + "_host").str());
      symbols.insert(copy, function->getIterator());
    }
    return copy;
  }

  ModuleOp module;
  SymbolTable symbols;
  DenseSet<Operation *> onDevice, onHost;
  DenseMap<Operation *, func::FuncOp> copies;
};

struct BindTarget : impl::BindTargetPassBase<BindTarget> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::Expected<Target> parsed = Target::parse(target);
    if (!parsed) {
      module.emitError(llvm::toString(parsed.takeError()));
      return signalPassFailure();
    }
    if (!Target::isBound(module))
      parsed->bindTo(module);
    Classifier(module).run();
  }
};

} // namespace
} // namespace ferrule
