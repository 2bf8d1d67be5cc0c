#include "loop/tile/SensitiveBuffers.h"

#include "ir/Loop.h"
#include "ir/Sequential.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
namespace {

/// Whether a small change to the operand makes only a small change to the result. Quantising
/// counts as smooth, since its steps lie halfway between the exact values. A minimum does not: the
/// clamp of a large sum to a small range works as a comparison.
bool isSmoothIn(OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (isa<arith::DivFOp, math::CopySignOp>(op))
    return operand.getOperandNumber() == 0;
  return op->hasTrait<OpTrait::IsTerminator>() || op->getNumRegions() > 0 ||
         isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp, arith::MaximumFOp,
             arith::SelectOp, arith::ExtFOp, arith::TruncFOp, math::AbsFOp, math::FmaOp,
             math::ExpOp, math::ExpM1Op, math::Log1pOp, math::TanhOp, math::ErfOp, math::SinOp,
             math::CosOp, math::IsNaNOp, nn::RoundSaturateOp, memref::StoreOp>(op);
}

/// The operation's operand whose buffer, or whose elements, a region's argument stands for.
Value operandBehind(BlockArgument argument) {
  Operation *owner = argument.getOwner()->getParentOp();
  unsigned number = argument.getArgNumber();
  if (isa<linalg::LinalgOp, nn::SequentialOp>(owner))
    return owner->getOperand(number);
  auto accumulating = dyn_cast<nn::AccumulatingOpInterface>(owner);
  return accumulating && number > 0 ? accumulating.getExtras()[number - 1] : Value();
}

Value rootOf(Value buffer) {
  Value root = loop::underlyingBuffer(buffer);
  auto argument = dyn_cast<BlockArgument>(root);
  Value outer = argument ? operandBehind(argument) : Value();
  return outer ? rootOf(outer) : root;
}

} // namespace

SensitiveBuffers::SensitiveBuffers(ModuleOp module) {
  DenseMap<Value, SmallVector<Operation *>> writers;
  module.walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands()) {
      Value value = operand.get();
      if (isa<FloatType>(value.getType()) && !isSmoothIn(operand))
        add(value);
      else if (isa<MemRefType>(value.getType()) && hasEffect<MemoryEffects::Write>(op, value))
        writers[rootOf(value)].push_back(op);
    }
  });
  // The list grows as it is read.
  for (size_t next = 0; next < sensitive.size(); ++next) { // NOLINT(modernize-loop-convert)
    Value value = sensitive[next];
    if (!isa<MemRefType>(value.getType()))
      addOriginsOfScalar(value);
    for (Operation *writer : writers.lookup(value))
      addWhatIsWritten(writer);
  }
}

bool SensitiveBuffers::includesSumsOf(nn::AccumulatingOpInterface layer) const {
  Region &epilogue = layer.getEpilogue();
  return sensitive.contains(epilogue.empty() ? rootOf(layer.getOutput()) : epilogue.getArgument(0));
}

void SensitiveBuffers::add(Value value) {
  if (value && isa<FloatType>(getElementTypeOrSelf(value)))
    sensitive.insert(isa<MemRefType>(value.getType()) ? rootOf(value) : value);
}

void SensitiveBuffers::addOriginsOfScalar(Value scalar) {
  Operation *op = scalar.getDefiningOp();
  if (isa_and_present<math::ExpOp>(op))
    return;
  if (!op) {
    auto argument = cast<BlockArgument>(scalar);
    if (Value operand = operandBehind(argument))
      return add(operand);
    op = argument.getOwner()->getParentOp();
  }
  // A layer's accumulator, the result of arithmetic or a load, or what a branch or a loop yields.
  for (Value operand : op->getOperands())
    add(operand);
  if (isa<RegionBranchOpInterface>(op))
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (Value yielded : block.back().getOperands())
          add(yielded);
}

void SensitiveBuffers::addWhatIsWritten(Operation *writer) {
  // The stores in the body of an algorithm are writers of their own.
  if (isa<nn::SequentialOp>(writer))
    return;
  bool yields = writer->getNumRegions() == 1 && !writer->getRegion(0).empty();
  for (Value value : (yields ? &writer->getRegion(0).front().back() : writer)->getOperands())
    add(value);
}

} // namespace ferrule
