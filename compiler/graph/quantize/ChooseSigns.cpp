#include "graph/quantize/Passes.h"
#include "graph/support/Editing.h"
#include "graph/support/LayerTag.h"
#include "graph/support/Movement.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_CHOOSESIGNSPASS
#include "graph/quantize/Passes.h.inc"

namespace {

constexpr int64_t kSignBit = 128;

/// The operations that write, move and read the integers of `start`. Empty if anything else sees
/// them, or if they do not all agree on the sign.
SetVector<Operation *> operationsSharing(nn::QuantizeOp start) {
  bool isUnsigned = start.getIsUnsigned();
  SetVector<Operation *> ops;
  SetVector<Value> values;
  values.insert(start);
  auto addMovement = [&](Operation *op, OpOperand *through) {
    std::optional<Movement> movement = Movement::of(op);
    auto pool = dyn_cast_or_null<nn::PoolOp>(op);
    if (!movement || (through && !llvm::is_contained(movement->sources(), through)) ||
        (pool && pool.getInputUnsigned() != isUnsigned))
      return false;
    values.insert(op->getResult(0));
    for (OpOperand *source : movement->sources())
      values.insert(source->get());
    return true;
  };
  size_t next = 0;
  while (next < values.size()) {
    Value value = values[next++];
    auto quantize = value.getDefiningOp<nn::QuantizeOp>();
    if (quantize ? quantize.getIsUnsigned() != isUnsigned
                 : !addMovement(value.getDefiningOp(), nullptr))
      return {};
    ops.insert(value.getDefiningOp());
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      auto dequantize = dyn_cast<nn::DequantizeOp>(user);
      if (dequantize && dequantize.getIsUnsigned() == isUnsigned)
        ops.insert(user);
      else if (!addMovement(isa<tensor::ExtractOp>(user) ? user->getParentOp() : user, &use))
        return {};
    }
  }
  return ops;
}

void changeSign(Operation *op, bool toUnsigned) {
  int64_t shift = toUnsigned ? kSignBit : -kSignBit;
  auto shiftZeroPoints = [&](auto conversion) {
    conversion.setIsUnsigned(toUnsigned);
    conversion.setZeroPoints(
        llvm::map_to_vector(conversion.getZeroPoints(), [&](int64_t z) { return z + shift; }));
  };
  if (auto dequantize = dyn_cast<nn::DequantizeOp>(op))
    return shiftZeroPoints(dequantize);
  if (auto quantize = dyn_cast<nn::QuantizeOp>(op)) {
    shiftZeroPoints(quantize);
  } else if (auto pool = dyn_cast<nn::PoolOp>(op)) {
    pool.setInputUnsigned(toUnsigned);
  } else if (auto pad = dyn_cast<tensor::PadOp>(op)) {
    auto border = cast<IntegerAttr>(Movement::of(pad)->border());
    OpBuilder builder(pad);
    pad.getBody()->getTerminator()->setOperand(
        0, arith::ConstantOp::create(
               builder, pad.getLoc(),
               IntegerAttr::get(border.getType(), border.getValue() ^ APInt(8, kSignBit))));
  }
  if (std::optional<LayerTag> tag = LayerTag::of(op); tag && tag->quantization) {
    tag->quantization->zeroPoint += shift;
    tag->isUnsigned = toUnsigned;
    tag->attachTo(op);
  }
}

struct ChooseSigns : impl::ChooseSignsPassBase<ChooseSigns> {
  using ChooseSignsPassBase::ChooseSignsPassBase;

  void runOnOperation() override {
    editGraph(getOperation(), [&](Operation *op) {
      auto quantize = dyn_cast<nn::QuantizeOp>(op);
      if (!quantize || !quantize.getType().getElementType().isInteger(8) ||
          quantize.getIsUnsigned() == toUnsigned)
        return;
      for (Operation *member : operationsSharing(quantize))
        changeSign(member, toUnsigned);
    });
  }
};

} // namespace
} // namespace ferrule
