#include "analysis/Decisions.h"
#include "analysis/Sources.h"
#include "ir/Constants.h"
#include "loop/support/CostModel.h"
#include "loop/support/Macs.h"
#include "loop/tile/Passes.h"
#include "loop/tile/RowGroup.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_FUSEROWSPASS
#include "loop/tile/Passes.h.inc"

namespace {

/// Most register tiles divide this many rows.
constexpr int64_t kMatmulRows = 24, kTileRows = 6;
/// Stands for a size with no bound, in choices that only affect speed.
constexpr int64_t kTypicalSize = 1024;

template <typename... Ops> bool holds(const RowGroup &group) {
  return llvm::any_of(group.ops, [](const RowOp &member) {
    auto stop = [](Operation *op) {
      return isa<Ops...>(op) ? WalkResult::interrupt() : WalkResult::advance();
    };
    return member.op->walk(stop).wasInterrupted();
  });
}

/// What the manifest calls the layer.
StringRef kernelOf(const RowGroup &group) {
  if (holds<math::ExpOp>(group))
    return holds<nn::MatmulOp>(group) ? "attention" : "softmax";
  if (holds<nn::MatmulOp>(group))
    return "matmul+reduce";
  return holds<math::SqrtOp, math::RsqrtOp>(group) ? "norm" : "reduce";
}

class RowFuser {
public:
  RowFuser(LoopBuilder &b, const Target &target, RowGroup &group)
      : b(b), target(target), group(group) {}

  void run() {
    int64_t rowBytes = 0;
    for (auto &[buffer, elements] : group.temporaries)
      rowBytes += largest(elements) * elementBytes(getElementTypeOrSelf(buffer));
    auto rows = static_cast<double>(largest(b.product(group.rows)));
    b.setInsertionPoint(group.ops.back().op);
    loop::ScopeOp scope = createScope();
    b.setInsertionPoint(scope);
    int64_t bytesRead = 0;
    for (const RowOp &op : group.ops)
      bytesRead = std::max(bytesRead, bytesInRow(op, op.accesses.front()));
    chooseBlock(rowBytes + bytesRead);
    Indices counts = group.rows;
    counts.back() = isSplit ? counts.back().ceilDiv(block) : b.constant(1);
    Index blocks = b.product(counts);
    double cycles = rows * static_cast<double>(bytesRead) * static_cast<double>(group.ops.size()) /
                    static_cast<double>(target.vector.lanes * sizeof(float));
    int64_t slots = isWorthThreads(target, cycles) ? scratchSlots(target, largest(blocks)) : 1;
    allocateScratch(slots);
    noteDecision(scope.getLoc(), llvm::formatv("runs as one {0} layer, at most {1} rows at a time",
                                               kernelOf(group), largest(block)));

    b.setInsertionPointToEnd(scope.getBody());
    b.shareOut(b.constant(slots), [&](Index slot, Index endSlot) {
      b.forLoop("block", (blocks * slot).floorDiv(slots), (blocks * endSlot).floorDiv(slots), 1,
                [&](Index number) { emitBlock(slot, delinearize(number, counts)); });
    });
    for (const RowOp &old : group.ops)
      old.op->erase();
  }

private:
  int64_t largest(Index index) {
    return std::max<int64_t>(1, b.bounds(index).value_or(Interval{0, kTypicalSize}).max);
  }

  int64_t bytesInRow(const RowOp &op, const RowAccess &access) {
    Indices sizes = access.view.sizes;
    for (size_t row = 0; row < group.rows.size(); ++row)
      if (std::optional<size_t> axis = op.axisOf(access, row))
        sizes[*axis] = b.constant(1);
    return largest(b.product(sizes)) * elementBytes(access.view.elementType());
  }

  /// The layer takes its name from its first reduction or product, not from a copy before that.
  loop::ScopeOp createScope() {
    Operation *main =
        llvm::find_if(group.ops, [](const RowOp &member) {
          auto structured = dyn_cast<linalg::LinalgOp>(member.op);
          return structured ? structured.getNumReductionLoops() > 0 : isa<nn::MatmulOp>(member.op);
        })->op;
    loop::LayerInfo info{kernelOf(group).str()};
    llvm::raw_string_ostream(info.dtype) << getElementTypeOrSelf(main->getOperand(0));
    SmallVector<Location> locations{main->getLoc()};
    for (const RowOp &member : group.ops) {
      locations.push_back(member.op->getLoc());
      info.macs += macsOf(member.op);
    }
    b.setLoc(fuseSources(locations));
    SmallVector<Source> sources = sourcesOf(b.getLoc());
    bool isNamed = !sources.empty() && !sources.front().name.empty();
    auto scope = loop::ScopeOp::create(b, isNamed ? sources.front().name : info.kernel);
    scope.setLayerAttr(info.toAttribute(b.getContext()));
    return scope;
  }

  /// A matmul needs many rows to pay for reading its other operand, so it works in L2, not L1.
  void chooseBlock(int64_t rowBytes) {
    bool multiplies = holds<nn::MatmulOp>(group);
    int64_t unit = multiplies ? kMatmulRows : 1;
    int64_t fitting = (multiplies ? target.memory.l2Bytes : target.memory.l1Bytes) / 2 / rowBytes;
    int64_t most = std::max(unit, fitting / unit * unit);
    // Blocks of one length leave no last one that is too short for a tile.
    if (std::optional<int64_t> all = constantOf(group.rows.back()); multiplies && all > most) {
      int64_t even = llvm::divideCeilSigned(*all, llvm::divideCeilSigned(*all, most));
      most = llvm::divideCeilSigned(even, kTileRows) * kTileRows;
    }
    block = b.constant(most);
    isSplit = !b.isAtMost(group.rows.back(), block);
    if (!isSplit)
      block = group.rows.back();
  }

  /// Rows start on a vector, unless they are shorter than one.
  void allocateScratch(int64_t slots) {
    int64_t lanes = target.vector.lanes;
    for (auto [buffer, elements] : group.temporaries) {
      Index padded = largest(elements) > lanes ? elements.ceilDiv(lanes) * lanes : elements;
      auto sizes = llvm::map_to_vector(Indices{b.constant(slots), block, padded},
                                       [&](Index size) { return b.fold(size); });
      auto alloc = memref::AllocOp::create(b, buffer.getLoc(), sizes, getElementTypeOrSelf(buffer));
      setNameHint(alloc, "rows");
      scratch[buffer] = View::of(b, alloc);
    }
  }

  Indices delinearize(Index number, ArrayRef<Index> counts) {
    Indices position(counts.size(), number);
    for (size_t axis = counts.size() - 1; axis > 0; --axis) {
      Index count = b.max(counts[axis], b.constant(1));
      position[axis] = b.let("i", number % count);
      number = number.floorDiv(count);
    }
    position.front() = b.let("i", equals(counts.front(), 1) ? b.constant(0) : number);
    return position;
  }

  void emitBlock(Index slot, Indices begins) {
    Indices counts(begins.size(), b.constant(1));
    begins.back() = isSplit ? begins.back() * block : b.constant(0);
    counts.back() = block;
    if (isSplit && !equals(group.rows.back() % block, 0))
      counts.back() = b.max(b.min(group.rows.back() - begins.back(), block), b.constant(1));
    for (const RowOp &op : group.ops) {
      b.setLoc(op.op->getLoc());
      auto parts = llvm::map_to_vector(op.accesses, [&](const RowAccess &access) {
        return partOf(op, access, slot, begins, counts).materialize(b);
      });
      Operation *copy = b.clone(*op.op);
      for (auto [access, part] : llvm::zip(op.accesses, parts))
        copy->setOperand(access.operand->getOperandNumber(), part);
      copy->walk([&](linalg::IndexOp index) {
        for (auto [loop, begin] : llvm::zip(op.rowLoops, begins))
          if (std::cmp_equal(loop, index.getDim()))
            shift(index, begin);
      });
    }
  }

  View partOf(const RowOp &op, const RowAccess &access, Index slot, ArrayRef<Index> begins,
              ArrayRef<Index> counts) {
    View view = access.view;
    View temporary = scratch.lookup(view.root);
    for (size_t row = 0; row < begins.size(); ++row) {
      std::optional<size_t> axis = op.axisOf(access, row);
      if (!axis)
        continue;
      view = view.slice(*axis, begins[row], counts[row]);
      if (temporary)
        view.strides[*axis] = temporary.strides[1];
    }
    if (temporary) {
      view.root = temporary.root;
      view.offset = temporary.offsetOf(slot);
    }
    return view;
  }

  /// Makes `index` count from the start of all rows, not of the block.
  void shift(linalg::IndexOp index, Index begin) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfter(index);
    Value first = b.value(begin);
    auto sum = arith::AddIOp::create(b, index, first);
    index.getResult().replaceAllUsesExcept(sum, sum);
  }

  LoopBuilder &b;
  const Target &target;
  RowGroup &group;
  /// The rows along the last dimension that run together, and whether that is fewer than all.
  Index block;
  bool isSplit = false;
  DenseMap<Value, View> scratch;
};

struct FuseRows : impl::FuseRowsPassBase<FuseRows> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    SetVector<Block *> blocks;
    getOperation().walk([&](linalg::LinalgOp op) {
      if (op.getNumReductionLoops() > 0 && !op->getParentOfType<loop::ScopeOp>())
        blocks.insert(op->getBlock());
    });
    for (Block *block : blocks) {
      LoopBuilder b(&block->front());
      for (RowGroup &group : findRowGroups(b, *block)) {
        // A builder searches its symbols one by one, so each group's stay its own.
        LoopBuilder own = b;
        if (!group.temporaries.empty())
          RowFuser(own, target, group).run();
      }
    }
    eraseDeadCode(getOperation());
  }
};

} // namespace
} // namespace ferrule
