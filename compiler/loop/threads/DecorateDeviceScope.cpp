#include "analysis/ControlFlow.h"
#include "analysis/Signature.h"
#include "ir/Marks.h"
#include "loop/threads/Passes.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_DECORATEDEVICESCOPEPASS
#include "loop/threads/Passes.h.inc"

namespace {

struct DecorateDeviceScope : impl::DecorateDeviceScopePassBase<DecorateDeviceScope> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if ((entryOnly && function != entry) || !function.getBody().hasOneBlock() ||
          function.getNumResults() != 0)
        continue;
      Block &body = function.front();
      if (isa<loop::DeviceOp>(body.front()) && body.front().getNextNode() == &body.back())
        continue;
      OpBuilder builder(body.getTerminator());
      auto device = loop::DeviceOp::create(builder, function.getLoc());
      Block &inside = device.getRegion().emplaceBlock();
      inside.getOperations().splice(inside.end(), body.getOperations(), body.begin(),
                                    device->getIterator());
      if (entryOnly)
        mark::kControl.set(device);
    }
  }
};

} // namespace
} // namespace ferrule
