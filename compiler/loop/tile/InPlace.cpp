#include "loop/tile/InPlace.h"

#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "ir/Projection.h"
#include "loop/support/ArenaPlacement.h"
#include "loop/support/Epilogue.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
namespace {

bool isAllocation(Value root) { return root.getDefiningOp<memref::AllocOp>(); }

bool haveSamePlaces(const View &a, const View &b) {
  return equals(a.offset - b.offset, 0) && llvm::all_of(llvm::seq(a.rank()), [&](size_t axis) {
           return equals(a.sizes[axis], 1) || equals(a.strides[axis] - b.strides[axis], 0);
         });
}

int64_t countUses(Operation *within, Value root) {
  int64_t count = 0;
  within->walk([&](Operation *op) {
    count += llvm::count_if(op->getOperands(), [&](Value operand) {
      return isa<MemRefType>(operand.getType()) && loop::underlyingBuffer(operand) == root;
    });
  });
  return count;
}

/// The operands of which each element of the result reads one, and last the result.
SmallVector<View> elementOperands(LoopBuilder &b, Operation *op, const Target &target) {
  SmallVector<View> views;
  if (auto layer = dyn_cast<nn::AccumulatingOpInterface>(op)) {
    // Winograd's tiles overlap, and some are computed twice.
    if (LibraryCall::marks(op) || (target.winograd && layer.getAccumulatorType().isF32()))
      return {};
    views = extraViews(b, layer);
    views.push_back(View::of(b, layer.getOutput()));
  } else if (auto generic = dyn_cast<linalg::GenericOp>(op);
             generic && generic.getNumDpsInits() == 1 &&
             generic.getIndexingMapsArray().back().isIdentity() &&
             llvm::all_of(generic.getIndexingMapsArray(), isProjection) &&
             llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>)) {
    Indices extents = View::of(b, generic.getOutputs().front()).sizes;
    for (OpOperand &operand : op->getOpOperands())
      views.push_back(
          View::of(b, operand.get()).broadcast(generic.getMatchingIndexingMap(&operand), extents));
  }
  return views;
}

} // namespace

SmallVector<Overwrite> elementOverwrites(Operation *layer, const Target &target) {
  auto scope = dyn_cast<loop::ScopeOp>(layer);
  if (!scope || scope.getBody()->empty())
    return {};
  Operation *op = &scope.getBody()->back();
  LoopBuilder b(op);
  SmallVector<View> operands = elementOperands(b, op, target);
  if (operands.empty())
    return {};
  View result = operands.pop_back_val();
  if (!isAllocation(result.root) || countUses(scope, result.root) != 1)
    return {};
  SmallVector<Overwrite> found;
  for (const View &operand : operands) {
    int64_t inStep = llvm::count_if(operands, [&](const View &other) {
      return other.root == operand.root && haveSamePlaces(other, result);
    });
    if (isAllocation(operand.root) && operand.root.getType() == result.root.getType() &&
        inStep == countUses(op, operand.root))
      found.push_back({result.root, operand.root});
  }
  return found;
}

SmallVector<Overwrite> rowOverwrites(const RowSchedule &schedule) {
  const RowStage &last = *schedule.stages.back();
  const ImageAccess &write = last.write;
  if (schedule.batch() != 1 || schedule.span != 1 || last.sumsImage || !isAllocation(write.root))
    return {};
  auto bytesIn = [](Value root) { return elementBytes(getElementTypeOrSelf(root)); };
  int64_t firstRowEnd = write.offset + (write.sizes[2] - 1) * write.strides[2] +
                        (write.sizes[3] - 1) * write.strides[3] + 1;
  llvm::MapVector<Value, int64_t> leads;
  for (auto [stage, pace] : llvm::zip(schedule.stages, schedule.paces)) {
    for (const ImageAccess &read : stage->reads) {
      if (!isAllocation(read.root) || schedule.windows.contains(read.root))
        continue;
      int64_t &lead = leads[read.root];
      for (int64_t y = 0; y < last.rows; ++y) {
        // The other stages of a turn have run before the last one does.
        int64_t time = y * schedule.paces.back().period + (stage == &last ? 0 : 1);
        int64_t next = std::max<int64_t>(llvm::divideCeilSigned(time - pace.delay, pace.period), 0);
        if (next >= stage->rows)
          break;
        lead = std::max(lead, (firstRowEnd + y * write.rowLength()) * bytesIn(write.root) -
                                  (read.offset + next * read.step * read.rowLength()) *
                                      bytesIn(read.root));
      }
    }
  }
  return llvm::map_to_vector(leads, [&](const auto &entry) {
    return Overwrite{write.root, entry.first, llvm::alignTo(entry.second, kArenaAlignment)};
  });
}

} // namespace ferrule
