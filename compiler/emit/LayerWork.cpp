#include "emit/LayerWork.h"

#include "analysis/Bounds.h"
#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "ir/Loop.h"
#include "target/Target.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
namespace {

/// A slow form is worth a warning from this many elements on, and for scalars from this share.
constexpr double kLeastSlowElements = 4096, kLeastScalarShare = 0.1;

constexpr double LayerWork::*kWorkCounts[] = {
    &LayerWork::vectorOps,   &LayerWork::vectorElements, &LayerWork::scalarElements,
    &LayerWork::copiedBytes, &LayerWork::slowBytes,      &LayerWork::fastLoopBytes,
    &LayerWork::scalarCalls, &LayerWork::scalarOps,      &LayerWork::otherOps};

double bytesOf(Value buffer, double elements) {
  Type element = getElementTypeOrSelf(buffer);
  return isa<VectorType>(element) ? 0 : elements * static_cast<double>(elementBytes(element));
}

bool callsLibrary(Operation *op) {
  if (isa<math::MathDialect>(op->getDialect()))
    return !isa<math::AbsFOp, math::AbsIOp, math::IsNaNOp, math::ExpOp, math::ErfOp, math::TanhOp>(
        op);
  return isa<arith::DivFOp, arith::RemFOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp,
             arith::RemUIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(op);
}

class WorkCounter {
public:
  WorkCounter(const SymbolTable &symbols, const VectorUnit &unit, int64_t largestOpen)
      : symbols(symbols), unit(unit), largestOpen(largestOpen) {}

  /// With the loops around it.
  void countAllRuns(Operation *call) {
    double times = 1;
    for (auto loop = call->getParentOfType<scf::ForOp>(); loop;
         loop = loop->getParentOfType<scf::ForOp>())
      times *= tripsOf(loop);
    count(call, times);
  }

  void count(Operation *op, double times) {
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](func::CallOp call) { countCall(call.getCallee(), call.getOperands(), times); })
        .Case([&](loop::LaunchOp launch) { countLaunch(launch, times); })
        .Case([&](scf::ForOp loop) { count(loop.getRegion(), times * tripsOf(loop)); })
        .Case([&](scf::IfOp choice) { countCostlier(choice, times); })
        .Case([&](loop::LibraryCallOp call) { countLibraryCall(call, times); })
        .Case([&](loop::TileOp tile) { countTile(tile, times); })
        .Case([&](loop::LoadOp load) {
          countVectorAccess(load, unit.gathersInVectors(load.getStride()), times);
        })
        .Case([&](loop::StoreOp store) {
          countVectorAccess(store, unit.scattersInVectors(store.getStride()), times);
          if (store.getValue().getDefiningOp<loop::LoadOp>())
            work.copiedBytes += bytesOf(store.getBuffer(), times * largestValue(store.getCount()));
        })
        .Case([&](memref::LoadOp load) {
          work.scalarOps += times;
          touch(load.getMemRef(), times, /*inVectors=*/false);
        })
        .Case([&](memref::StoreOp store) {
          work.scalarOps += times;
          touch(store.getMemRef(), times, /*inVectors=*/false);
          if (store.getValue().getDefiningOp<memref::LoadOp>())
            work.copiedBytes += bytesOf(store.getMemRef(), times);
        })
        .Case([&](memref::CopyOp copy) {
          double elements = times * elementsIn(copy.getTarget());
          for (Value buffer : op->getOperands())
            touch(buffer, elements, /*inVectors=*/false);
          work.copiedBytes += bytesOf(copy.getTarget(), elements);
          work.otherOps += 2 * elements / static_cast<double>(unit.lanes);
        })
        .Case([&](linalg::FillOp fill) {
          double elements = times * elementsIn(fill.output());
          touch(fill.output(), elements, /*inVectors=*/false);
          work.otherOps += elements / static_cast<double>(unit.lanes);
        })
        .Case([&](loop::DmaStartOp start) {
          work.slowBytes += bytesOf(start.getSource(), times * elementsIn(start.getSource()));
        })
        .Default([&](Operation *) { countOther(op, times); });
  }

  LayerWork work;

private:
  enum class Memory : uint8_t { Slow, Fast, Stack };

  double largestValue(OpFoldResult index) {
    std::optional<int64_t> known = getConstantIntValue(index);
    return static_cast<double>(
        known ? std::clamp<int64_t>(*known, 0, INT32_MAX)
              : std::clamp<int64_t>(rangeOf(cast<Value>(index)).max, 0, largestOpen));
  }

  double tripsOf(scf::ForOp loop) {
    if (auto tasks = taskCounts.find(loop.getUpperBound()); tasks != taskCounts.end())
      return tasks->second;
    if (std::optional<APInt> trips = loop.getStaticTripCount())
      return static_cast<double>(trips->getZExtValue());
    auto first = static_cast<double>(std::max<int64_t>(0, rangeOf(loop.getLowerBound()).min));
    auto step = static_cast<double>(std::max<int64_t>(1, rangeOf(loop.getStep()).min));
    return std::ceil(std::max(0.0, largestValue(loop.getUpperBound()) - first) / step);
  }

  /// With `isDistinct`, an element that the view repeats counts once.
  double elementsIn(Value buffer, bool isDistinct = false) {
    auto view = buffer.getDefiningOp<loop::ViewOp>();
    if (!view) {
      auto type = cast<MemRefType>(buffer.getType());
      return type.hasStaticShape() ? static_cast<double>(type.getNumElements()) : 1;
    }
    double count = 1;
    for (auto [size, stride] : llvm::zip(view.getMixedSizes(), view.getMixedStrides()))
      count *= isDistinct && isZeroInteger(stride) ? 1 : largestValue(size);
    return count;
  }

  Memory memoryOf(Value buffer) {
    Value root = loop::underlyingBuffer(buffer);
    if (auto known = arguments.find(root); known != arguments.end())
      return known->second;
    auto view = root.getDefiningOp<memref::ViewOp>();
    if ((view ? view.getSource() : root).getDefiningOp<loop::FastMemoryOp>())
      return Memory::Fast;
    return root.getDefiningOp<memref::AllocaOp>() ? Memory::Stack : Memory::Slow;
  }

  void count(Region &region, double times) {
    for (Operation &op : region.getOps())
      count(&op, times);
  }

  /// As if one thread took all the tasks.
  void countLaunch(loop::LaunchOp launch, double times) {
    auto task = symbols.lookup<func::FuncOp>(launch.getTask());
    taskCounts[task.getArguments().back()] = largestValue(getAsOpFoldResult(launch.getCount()));
    countCall(launch.getTask(), launch.getArguments(), times);
  }

  void countCall(StringRef name, ValueRange operands, double times) {
    auto callee = symbols.lookup<func::FuncOp>(name);
    for (auto [argument, operand] : llvm::zip(callee.getArguments(), operands)) {
      if (isa<MemRefType>(operand.getType())) {
        Memory memory = memoryOf(operand);
        arguments[argument] = memory;
      }
    }
    count(callee.getBody(), times);
  }

  void countCostlier(scf::IfOp choice, double times) {
    LayerWork before = work;
    count(choice.getThenRegion(), times);
    LayerWork first = std::exchange(work, before);
    count(choice.getElseRegion(), times);
    for (double LayerWork::*field : kWorkCounts)
      work.*field = std::max(work.*field, first.*field);
  }

  /// A loop's access. What lies on the stack stands for registers.
  void touch(Value buffer, double elements, bool inVectors) {
    Memory memory = memoryOf(buffer);
    if (memory == Memory::Stack)
      return;
    (inVectors ? work.vectorElements : work.scalarElements) += elements;
    (memory == Memory::Fast ? work.fastLoopBytes : work.slowBytes) += bytesOf(buffer, elements);
  }

  template <typename Access> void countVectorAccess(Access access, bool inVectors, double times) {
    work.vectorOps += inVectors ? times : 0;
    work.otherOps += inVectors ? 0 : times * largestValue(access.getCount());
    touch(access.getBuffer(), times * largestValue(access.getCount()), inVectors);
  }

  void countLibraryCall(loop::LibraryCallOp call, double times) {
    Operation &meaning = call.getRegion().front().back();
    std::optional<LibraryCall> facts = LibraryCall::of(&meaning);
    for (Value buffer : meaning.getOperands()) {
      if (memoryOf(buffer) == Memory::Slow)
        work.slowBytes += bytesOf(buffer, times * elementsIn(buffer));
      if (!facts || !facts->offloaded)
        work.vectorElements += times * elementsIn(buffer);
    }
  }

  /// A microkernel takes a step for each vector of products. One for 16-bit data is plain C.
  void countTile(loop::TileOp tile, double times) {
    bool inVectors = !getElementTypeOrSelf(tile.getInput()).isInteger(16);
    double terms = times * elementsIn(tile.getInput());
    if (tile.getKind() == loop::TileKind::Matmul)
      terms *= largestValue(tile.getOutput().getDefiningOp<loop::ViewOp>().getMixedSizes().back());
    if (inVectors)
      work.vectorOps += std::ceil(terms / static_cast<double>(unit.lanes));
    else
      work.scalarElements += terms;
    work.otherOps += inVectors ? 0 : terms / static_cast<double>(unit.lanes);
    for (Value buffer : tile->getOperands())
      if (isa<MemRefType>(buffer.getType()))
        touch(buffer, times * elementsIn(buffer, /*isDistinct=*/true), inVectors);
  }

  void countOther(Operation *op, double times) {
    if (op->getNumRegions() > 0) {
      for (Region &region : op->getRegions())
        count(region, times);
    } else if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<VectorType>)) {
      work.vectorOps += isa<arith::ConstantOp>(op) ? 0 : times;
    } else {
      bool isArithmetic = op->getNumOperands() > 0 && op->getNumResults() == 1 &&
                          op->getResult(0).getType().isIntOrFloat();
      work.scalarOps += isArithmetic ? times : 0;
      work.scalarCalls += callsLibrary(op) ? times : 0;
    }
  }

  const SymbolTable &symbols;
  const VectorUnit &unit;
  /// What a size that varies counts as, at most.
  int64_t largestOpen;
  mlir::DenseMap<Value, Memory> arguments;
  /// By the argument that ends a task function's range.
  mlir::DenseMap<Value, double> taskCounts;
};

} // namespace

LayerWork LayerWork::of(Operation *call, const SymbolTable &symbols, const Target &target,
                        bool isUnbounded) {
  constexpr int64_t kTypicalOpenSize = 128;
  WorkCounter counter(symbols, target.vector, isUnbounded ? kTypicalOpenSize : INT32_MAX);
  counter.countAllRuns(call);
  constexpr double kLargestCount = 0x1p62;
  for (double LayerWork::*field : kWorkCounts)
    counter.work.*field = std::min(counter.work.*field, kLargestCount);
  return counter.work;
}

std::vector<std::string> LayerWork::slowForms(const Target &target) const {
  std::vector<std::string> forms;
  if (scalarElements >= kLeastSlowElements &&
      scalarElements >= kLeastScalarShare * (scalarElements + vectorElements))
    forms.emplace_back("moves many of its elements one at a time");
  if (scalarCalls >= kLeastSlowElements)
    forms.emplace_back("divides or calls the C library in a loop, which cannot be pipelined");
  if (fastLoopBytes > 0)
    forms.push_back(
        llvm::formatv("has a loop that reads {0}, which is not cached", target.fastMemory.name));
  return forms;
}

} // namespace ferrule
