#include "loop/bufferize/Variables.h"

#include "analysis/ControlFlow.h"
#include "ir/Loop.h"
#include "loop/support/View.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace ferrule {
namespace {

Value allocateLike(OpBuilder &builder, Location loc, Value shaped) {
  return memref::AllocOp::create(builder, loc, sizesOf(builder, loc, shaped),
                                 getElementTypeOrSelf(shaped));
}

void assign(OpBuilder &builder, Location loc, Value tensor, Value variable) {
  bufferization::MaterializeInDestinationOp::create(builder, loc, TypeRange(), tensor, variable,
                                                    /*restrict=*/false, /*writable=*/true);
}

void replaceByVariables(OpBuilder &builder, Location loc, ValueRange tensors,
                        ValueRange variables) {
  for (auto [tensor, variable] : llvm::zip(tensors, variables))
    Value(tensor).replaceAllUsesWith(bufferization::ToTensorOp::create(
        builder, loc, tensor.getType(), variable, /*restrict=*/true, /*writable=*/true));
}

bool isInPlace(memref::CopyOp copy) {
  LoopBuilder b(copy);
  View from = View::of(b, copy.getSource());
  View to = View::of(b, copy.getTarget());
  return from.root == to.root && equals(from.offset - to.offset, 0) &&
         llvm::all_of(llvm::seq(to.rank()), [&](size_t axis) {
           return equals(to.sizes[axis], 1) || equals(from.strides[axis] - to.strides[axis], 0);
         });
}

} // namespace

void Variables::lowerControlFlow(func::FuncOp entry) {
  // Every size is found first, while results can still be traced to what the bodies yield.
  SmallVector<std::pair<Operation *, SmallVector<Value>>> found;
  for (Block *block : layerBlocks(entry)) {
    for (Operation &op : *block) {
      OpBuilder builder(&op);
      if (isControlFlow(&op) && op.getNumResults() > 0)
        found.emplace_back(&op, llvm::map_to_vector(op.getResults(), [&](Value result) {
          return allocateLike(builder, op.getLoc(), result);
        }));
    }
  }
  for (auto &[op, variables] : found) {
    OpBuilder builder(op);
    Location loc = op->getLoc();
    unsigned kept = op->getNumOperands();
    if (auto loop = dyn_cast<LoopLikeOpInterface>(op)) {
      kept -= variables.size();
      for (auto [initial, variable] : llvm::zip(loop.getInits(), variables))
        if (!initial.getDefiningOp<tensor::EmptyOp>())
          assign(builder, loc, initial, variable);
    }
    OperationState state(loc, op->getName(), op->getOperands().take_front(kept), {},
                         op->getAttrs());
    for (Region &region : op->getRegions())
      state.addRegion()->takeBody(region);
    Operation *lowered = builder.create(state);
    replaceByVariables(builder, loc, op->getResults(), variables);
    op->erase();

    for (Region &region : lowered->getRegions()) {
      Block &body = region.front();
      if (!isa<scf::IfOp>(lowered)) {
        builder.setInsertionPointToStart(&body);
        replaceByVariables(builder, loc, body.getArguments().take_back(variables.size()),
                           variables);
        body.eraseArguments(body.getNumArguments() - variables.size(), variables.size());
      }
      Operation *end = body.getTerminator();
      if (isa<scf::YieldOp>(end))
        assignAtEnd(body, end->getOperands(), variables);
      end->eraseOperands(end->getNumOperands() - variables.size(), variables.size());
    }
  }
}

void Variables::assignAtEnd(Block &block, ValueRange tensors, ValueRange variables) {
  Operation *end = block.getTerminator();
  OpBuilder builder(end);
  for (auto [tensor, variable] : llvm::zip(tensors, variables))
    assign(builder, isa<UnknownLoc>(tensor.getLoc()) ? end->getLoc() : tensor.getLoc(), tensor,
           variable);
  assignments.emplace_back(&block, llvm::to_vector(variables));
}

void Variables::finish() {
  for (auto &[block, variables] : assignments) {
    // The assignments are the block's last copies.
    SmallVector<memref::CopyOp> copies = llvm::to_vector(block->getOps<memref::CopyOp>());
    SmallVector<memref::CopyOp> moving;
    DenseSet<Value> overwritten;
    for (memref::CopyOp copy : ArrayRef(copies).take_back(variables.size())) {
      if (isInPlace(copy)) {
        copy.erase();
        continue;
      }
      moving.push_back(copy);
      overwritten.insert(copy.getTarget());
      if (!overwritten.contains(loop::underlyingBuffer(copy.getSource())))
        continue;
      // Before the first assignment, though the views that lead to the value may come after it.
      LoopBuilder b(moving.front());
      b.setLoc(copy.getLoc());
      Value saved = allocateLike(b, copy.getLoc(), copy.getTarget());
      memref::CopyOp::create(b, View::of(b, copy.getSource()).materialize(b), saved);
      copy.getSourceMutable().assign(saved);
    }
  }
}

} // namespace ferrule
