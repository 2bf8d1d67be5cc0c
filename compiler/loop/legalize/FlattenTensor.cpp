#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "ir/OutputMarks.h"
#include "loop/legalize/Passes.h"
#include "loop/support/View.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FLATTENTENSORPASS
#include "loop/legalize/Passes.h.inc"

namespace {

MemRefType flatType(Type shaped) {
  auto type = cast<MemRefType>(shaped);
  int64_t size = type.hasStaticShape() ? type.getNumElements() : ShapedType::kDynamic;
  return MemRefType::get({size}, type.getElementType());
}

bool isRoot(Value buffer) {
  if (auto cast = buffer.getDefiningOp<memref::CastOp>(); cast && cast.getType().getRank() == 1)
    return isRoot(cast.getSource());
  return !isa_and_present<loop::ViewOp, memref::SubViewOp, memref::ExpandShapeOp,
                          memref::CollapseShapeOp, memref::CastOp>(buffer.getDefiningOp());
}

template <typename Op> void flattenAccess(Op op) {
  LoopBuilder b(op);
  View view = View::of(b, op.getMemRef());
  Value offset = b.value(view.offsetOf(b.indices(getAsOpFoldResult(op.getIndices()))));
  op.getMemrefMutable().assign(view.root);
  op.getIndicesMutable().assign(offset);
}

void resolveDim(memref::DimOp dim) {
  std::optional<int64_t> axis = dim.getConstantIndex();
  if (!axis || dim.use_empty())
    return;
  LoopBuilder b(dim);
  dim.replaceAllUsesWith(b.value(View::of(b, dim.getSource()).sizes[*axis]));
}

bool takesWholeBuffers(Operation *op) {
  return isa<loop::TileOp, loop::IsBalancedOp, loop::DmaStartOp, memref::CopyOp, linalg::FillOp>(
             op) ||
         LibraryCall::marks(op);
}

/// An operation that takes whole buffers keeps their shapes, in views right before it.
void pinShapes(Operation *op) {
  LoopBuilder b(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isa<MemRefType>(operand.get().getType()))
      operand.set(View::of(b, operand.get()).materialize(b));
}

template <typename Op> void flattenAllocation(Op op) {
  LoopBuilder b(op);
  MemRefType type = flatType(op.getType());
  if (!type.hasStaticShape()) {
    Index count = b.product(b.indices(op.getMixedSizes()));
    op.getDynamicSizesMutable().assign(b.value(count));
  }
  if (Attribute space = op.getType().getMemorySpace())
    mark::kMemory.set(op, space);
  op.getResult().setType(type);
}

void flattenGlobal(memref::GlobalOp global) {
  MemRefType type = flatType(global.getType());
  auto tensor = RankedTensorType::get(type.getShape(), type.getElementType());
  Attribute value = global.getInitialValueAttr();
  if (auto resource = dyn_cast_or_null<DenseResourceElementsAttr>(value))
    global.setInitialValueAttr(DenseResourceElementsAttr::get(tensor, resource.getRawHandle()));
  else if (auto dense = dyn_cast_or_null<DenseElementsAttr>(value))
    global.setInitialValueAttr(dense.reshape(tensor));
  global.setType(type);
}

void flattenArguments(func::FuncOp function) {
  if (function.isExternal())
    return;
  for (BlockArgument argument : function.getArguments()) {
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (!type)
      continue;
    if (Attribute space = type.getMemorySpace())
      mark::kMemory.set(function, argument.getArgNumber(), space);
    argument.setType(flatType(type));
  }
  function.setType(function.getFunctionType().clone(function.front().getArgumentTypes(),
                                                    function.getResultTypes()));
}

struct FlattenTensor : impl::FlattenTensorPassBase<FlattenTensor> {
  void runOnOperation() override {
    if (failed(pinSignature(getOperation())))
      return signalPassFailure();
    ModuleOp module = getOperation();
    // Accesses first: they need the shapes that the roots then lose.
    module.walk(resolveDim);
    module.walk([](Operation *op) {
      if (takesWholeBuffers(op))
        pinShapes(op);
      TypeSwitch<Operation *>(op).Case<memref::LoadOp, memref::StoreOp>(
          [](auto access) { flattenAccess(access); });
    });
    eraseDeadCode(module);
    WalkResult leftover = module.walk([](Operation *op) {
      for (Value operand : op->getOperands())
        if (isa<MemRefType>(operand.getType()) && !isRoot(operand) && !takesWholeBuffers(op))
          return WalkResult(op->emitOpError("takes a view that cannot be flattened"));
      return WalkResult::advance();
    });
    if (leftover.wasInterrupted())
      return signalPassFailure();

    module.walk([](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case<memref::AllocOp, memref::AllocaOp>([](auto alloc) { flattenAllocation(alloc); })
          .Case([](memref::GetGlobalOp get) { get.getResult().setType(flatType(get.getType())); })
          .Case(flattenGlobal)
          .Case(flattenArguments);
    });
  }
};

} // namespace
} // namespace ferrule
