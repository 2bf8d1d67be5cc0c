#include "loop/bufferize/AliasSets.h"

#include "analysis/ControlFlow.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

using namespace mlir;

namespace ferrule {
namespace {

constexpr size_t kLargestSet = 16;

bool isView(Operation *op) {
  return isa<tensor::ExtractSliceOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
             tensor::CastOp>(op);
}

/// Whether this use may write to the tensor's buffer, itself or through a view.
bool mayWrite(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isView(user))
    return llvm::any_of(user->getUses(), mayWrite);
  auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(user);
  return destinationStyle ? destinationStyle.isDpsInit(&use)
                          : !isa<tensor::ExtractOp, tensor::DimOp>(user);
}

class AliasSplitter {
public:
  void visit(OpResult tensor) {
    std::optional<size_t> updates = updatesBehind(tensor);
    if (!updates)
      return;
    size_t writers = llvm::count_if(tensor.getUses(), mayWrite);
    if (writers == 0) {
      unchanging.insert(tensor);
      if (std::cmp_greater(llvm::count_if(tensor.getUsers(), isView), kLargestSet))
        splitReaders(tensor);
    } else if (writers == 1 && *updates >= kLargestSet) {
      updatedOnce[handOver(tensor)] = 0;
    } else if (writers == 1) {
      updatedOnce[tensor] = *updates;
    }
  }

private:
  /// How many updates in a row made `tensor`. Null if something else may write to its buffer.
  std::optional<size_t> updatesBehind(OpResult tensor) {
    Operation *op = tensor.getOwner();
    if (isa<bufferization::AllocTensorOp, bufferization::ToTensorOp, arith::ConstantOp>(op))
      return 0;
    if (isView(op))
      return unchanging.contains(op->getOperand(0)) ? std::optional<size_t>(0) : std::nullopt;
    auto update = dyn_cast<DestinationStyleOpInterface>(op);
    auto before =
        update ? updatedOnce.find(update.getTiedOpOperand(tensor)->get()) : updatedOnce.end();
    return before == updatedOnce.end() ? std::nullopt : std::optional(before->second + 1);
  }

  Value bufferOf(OpBuilder &builder, Value tensor, bool isReadOnly) {
    builder.setInsertionPointAfterValue(tensor);
    return bufferization::ToBufferOp::create(builder, tensor.getLoc(),
                                             *bufferization::getBufferType(tensor, options, state),
                                             tensor, isReadOnly);
  }

  /// The analysis takes the writable buffer for a write, so it copies one that is still needed.
  Value handOver(Value tensor) {
    OpBuilder builder(tensor.getContext());
    Value buffer = bufferOf(builder, tensor, /*isReadOnly=*/false);
    Value same = bufferization::ToTensorOp::create(builder, tensor.getLoc(), tensor.getType(),
                                                   buffer, /*restrict=*/true, /*writable=*/true);
    tensor.replaceAllUsesExcept(same, buffer.getDefiningOp());
    return same;
  }

  void splitReaders(Value tensor) {
    SmallVector<OpOperand *> uses = llvm::to_vector(llvm::make_pointer_range(tensor.getUses()));
    OpBuilder builder(tensor.getContext());
    Value buffer = bufferOf(builder, tensor, /*isReadOnly=*/true);
    Value same;
    for (auto [number, use] : llvm::enumerate(uses)) {
      if (number % kLargestSet == 0) {
        same = bufferization::ToTensorOp::create(builder, tensor.getLoc(), tensor.getType(), buffer,
                                                 /*restrict=*/true, /*writable=*/false);
        unchanging.insert(same);
      }
      use->set(same);
    }
  }

  bufferization::BufferizationOptions options;
  bufferization::BufferizationState state;
  /// Tensors whose buffer nothing writes again.
  DenseSet<Value> unchanging;
  /// Tensors whose buffer only one user writes next, with the updates in a row that made each.
  DenseMap<Value, size_t> updatedOnce;
};

} // namespace

void splitAliasSets(func::FuncOp entry) {
  AliasSplitter splitter;
  for (Operation *op : stepsOf(entry))
    for (OpResult result : op->getResults())
      if (isa<RankedTensorType>(result.getType()))
        splitter.visit(result);
}

} // namespace ferrule
