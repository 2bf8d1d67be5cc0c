#include "loop/tile/RowGroup.h"

#include "ir/Constants.h"
#include "ir/LibraryCall.h"
#include "ir/Projection.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace ferrule {
namespace {

/// A group spans at most this many operations, members or not, which keeps the search linear.
constexpr size_t kLongestSpan = 64;

bool isSame(Index a, Index b) { return equals(a - b, 0); }

SmallVector<int64_t> loopsOf(AffineMap map, function_ref<bool(unsigned)> isParallel) {
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr result) -> int64_t {
    auto dim = dyn_cast<AffineDimExpr>(result);
    return dim && isParallel(dim.getPosition()) ? static_cast<int64_t>(dim.getPosition()) : -1;
  });
}

/// Constant weights are left out: a block of rows is too small to pay for fetching them. So are
/// integers, which each block would have to pack again.
std::optional<RowOp> describeMatmul(LoopBuilder &b, nn::MatmulOp matmul) {
  if (LibraryCall::marks(matmul) || ConstantData::of(loop::underlyingBuffer(matmul.getWeights())) ||
      matmul.getAccumulatorType().isInteger())
    return std::nullopt;
  RowOp described{matmul};
  unsigned rank = matmul.getOutput().getType().getRank();
  auto add = [&](OpOperand &operand, AffineMap map, unsigned parallel) {
    described.accesses.push_back({&operand, View::of(b, operand.get()),
                                  loopsOf(map, [&](unsigned loop) { return loop < parallel; }),
                                  &operand == &matmul.getOutputMutable()});
  };
  AffineMap identity = b.getMultiDimIdentityMap(rank);
  add(matmul.getInputMutable(), identity, rank - 1);
  add(matmul.getWeightsMutable(), identity.getMinorSubMap(matmul.getWeights().getType().getRank()),
      rank - 2);
  for (OpOperand &bias : matmul.getBiasMutable())
    add(bias, identity.getMinorSubMap(1), 0);
  for (auto [extra, map] : llvm::zip(matmul.getExtrasMutable(), matmul.getExtraMapList()))
    add(extra, map, rank - 1);
  add(matmul.getOutputMutable(), identity, rank - 1);
  return described;
}

std::optional<RowOp> describe(LoopBuilder &b, Operation *op) {
  if (auto matmul = dyn_cast<nn::MatmulOp>(op))
    return describeMatmul(b, matmul);
  RowOp described{op};
  if (auto copy = dyn_cast<memref::CopyOp>(op)) {
    for (OpOperand &operand : op->getOpOperands()) {
      View view = View::of(b, operand.get());
      described.accesses.push_back({&operand, view,
                                    llvm::to_vector(llvm::seq<int64_t>(view.rank())),
                                    &operand == &copy.getTargetMutable()});
    }
    return described;
  }
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured || structured.getNumDpsInits() != 1)
    return std::nullopt;
  SmallVector<utils::IteratorType> iterators = structured.getIteratorTypesArray();
  auto isParallel = [&](unsigned loop) { return iterators[loop] == utils::IteratorType::parallel; };
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = structured.getMatchingIndexingMap(&operand);
    if (!isProjection(map))
      return std::nullopt;
    if (isa<MemRefType>(operand.get().getType()))
      described.accesses.push_back({&operand, View::of(b, operand.get()), loopsOf(map, isParallel),
                                    structured.isDpsInit(&operand)});
  }
  return described;
}

/// Whether a row of `op` would span several matrices of a product, as a token spans the heads of an
/// attention. That product belongs with the shorter rows of its softmax.
bool spansMatrices(const RowOp &op) {
  const RowAccess &output = op.accesses.back();
  return isa<nn::MatmulOp>(op.op) &&
         llvm::any_of(llvm::seq(output.view.rank() - 2), [&](size_t axis) {
           return !equals(output.view.sizes[axis], 1) &&
                  !llvm::is_contained(op.rowLoops, output.loops[axis]);
         });
}

/// An operation of the block that touches memory.
struct Step {
  Operation *op;
  SetVector<Value> reads, writes;
  /// What its scalar bodies load from, at any index.
  SetVector<Value> gathered;
  /// Null unless it could join a group.
  std::optional<RowOp> candidate;

  Step(LoopBuilder &b, Operation *op) : op(op) {
    op->walk([&](Operation *nested) {
      for (Value operand : nested->getOperands()) {
        if (!isa<MemRefType>(operand.getType()) || isa<ViewLikeOpInterface>(nested))
          continue;
        bool isWritten = !isa<MemoryEffectOpInterface>(nested) ||
                         hasEffect<MemoryEffects::Write>(nested, operand);
        (isWritten ? writes : reads).insert(loop::underlyingBuffer(operand));
        if (isa<memref::LoadOp, memref::StoreOp>(nested))
          gathered.insert(loop::underlyingBuffer(operand));
      }
    });
    b.setInsertionPoint(op);
    if (op->getNumResults() == 0)
      candidate = describe(b, op);
  }

  [[nodiscard]] bool feeds(const Step &other) const {
    return llvm::any_of(writes, [&](Value buffer) {
      return other.reads.contains(buffer) || other.writes.contains(buffer);
    });
  }
  [[nodiscard]] bool dependsOn(const Step &other) const {
    return feeds(other) || other.feeds(*this);
  }
};

/// What one row of an access touches: the view without the rows' dimensions, and their strides.
struct Footprint {
  View row;
  Indices rowStrides;

  Footprint(LoopBuilder &b, const RowOp &op, const RowAccess &access) : row(access.view) {
    for (size_t i = 0; i < op.rowLoops.size(); ++i) {
      std::optional<size_t> axis = op.axisOf(access, i);
      rowStrides.push_back(axis ? row.strides[*axis] : b.constant(0));
      if (axis)
        row.sizes[*axis] = b.constant(1);
    }
    mergeLeadingAxes(&row, row.rank());
  }

  bool operator==(const Footprint &other) const {
    return row.root == other.row.root && isSame(row.offset, other.row.offset) &&
           llvm::equal(rowStrides, other.rowStrides, isSame) &&
           llvm::equal(row.sizes, other.row.sizes, isSame) &&
           llvm::equal(row.strides, other.row.strides, isSame);
  }
};

/// A reduction along its innermost loop, with its other loops as the rows.
struct Seed {
  size_t step;
  RowOp op;
  Indices rows;
};

std::optional<Seed> asSeed(size_t number, const Step &step) {
  auto structured = dyn_cast<linalg::LinalgOp>(step.op);
  if (!step.candidate || !structured || structured.getNumReductionLoops() == 0 ||
      structured.getIteratorTypesArray().back() == utils::IteratorType::parallel)
    return std::nullopt;
  Seed seed{number, *step.candidate};
  const RowAccess &output = seed.op.accesses.back();
  for (auto [loop, size] : llvm::zip(output.loops, output.view.sizes)) {
    if (loop < 0 || equals(size, 1))
      continue;
    seed.op.rowLoops.push_back(loop);
    seed.rows.push_back(size);
  }
  return seed.rows.empty() ? std::nullopt : std::optional(seed);
}

class GroupFinder {
public:
  GroupFinder(LoopBuilder &b, Block &block) : b(b) {
    for (Operation &op : block)
      if (!isMemoryEffectFree(&op) && !isa<memref::AllocOp>(op))
        steps.emplace_back(b, &op);
    isTaken.resize(steps.size());
  }

  std::vector<RowGroup> run() {
    // Fewer dimensions of rows leave more to a row, so such a group can take in the others.
    std::multimap<size_t, Seed> seeds;
    for (auto [number, step] : llvm::enumerate(steps))
      if (std::optional<Seed> seed = asSeed(number, step))
        seeds.emplace(seed->rows.size(), *seed);
    std::vector<RowGroup> groups;
    for (const Seed &seed : llvm::make_second_range(seeds)) {
      members.clear();
      rows = seed.rows;
      if (isTaken[seed.step] || !tryToAdd(seed.step, seed.op))
        continue;
      while (addNeighbour()) {
      }
      groups.push_back(finish());
    }
    return groups;
  }

private:
  [[nodiscard]] size_t first() const { return members.begin()->first; }
  [[nodiscard]] size_t last() const { return members.rbegin()->first; }

  bool addNeighbour() {
    size_t end = std::min(steps.size(), first() + kLongestSpan);
    for (size_t i = std::max(last() + 1, kLongestSpan) - kLongestSpan; i < end; ++i) {
      auto isNeighbour = [&](size_t member) { return steps[i].dependsOn(steps[member]); };
      if (isTaken[i] || members.contains(i) || !steps[i].candidate ||
          llvm::none_of(llvm::make_first_range(members), isNeighbour))
        continue;
      if (RowOp op = *steps[i].candidate; bind(op) && !spansMatrices(op) && tryToAdd(i, op))
        return true;
    }
    return false;
  }

  bool tryToAdd(size_t number, const RowOp &op) {
    members[number] = op;
    bool fits = canMoveTogether() && sharesWholeRows();
    if (!fits)
      members.erase(number);
    return fits;
  }

  bool anyAccess(function_ref<bool(const RowOp &, const RowAccess &)> visit) {
    return llvm::any_of(llvm::make_second_range(members), [&](const RowOp &op) {
      return llvm::any_of(op.accesses, [&](const RowAccess &access) { return visit(op, access); });
    });
  }

  /// Finds the row loops of `op` from a buffer that it shares with a member.
  bool bind(RowOp &op) {
    auto follow = [&](const RowAccess &own, const Footprint &theirs) {
      SmallVector<int64_t> found;
      for (auto [size, stride] : llvm::zip(rows, theirs.rowStrides))
        for (auto [axis, loop] : llvm::enumerate(own.loops))
          if (loop >= 0 && !llvm::is_contained(found, loop) && isSame(own.view.sizes[axis], size) &&
              isSame(own.view.strides[axis], stride)) {
            found.push_back(loop);
            break;
          }
      if (found.size() == rows.size())
        op.rowLoops = found;
      return found.size() == rows.size();
    };
    return anyAccess([&](const RowOp &other, const RowAccess &theirs) {
      return llvm::any_of(op.accesses, [&](const RowAccess &own) {
        return own.view.root == theirs.view.root && (own.writes || theirs.writes) &&
               follow(own, Footprint(b, other, theirs));
      });
    });
  }

  /// Whether all that read or write a result of the group agree on which elements form a row.
  bool sharesWholeRows() {
    return !anyAccess([&](const RowOp &writer, const RowAccess &written) {
      if (!written.writes)
        return false;
      Value buffer = loop::underlyingBuffer(written.operand->get());
      Footprint footprint(b, writer, written);
      return llvm::any_of(llvm::make_first_range(members),
                          [&](size_t i) { return steps[i].gathered.contains(buffer); }) ||
             anyAccess([&](const RowOp &op, const RowAccess &access) {
               return loop::underlyingBuffer(access.operand->get()) == buffer &&
                      Footprint(b, op, access) != footprint;
             });
    });
  }

  /// A member of another group may itself move down, so none may lie in between.
  bool canMoveTogether() {
    for (size_t between = first(); between < last(); ++between) {
      auto isPassed = [&](size_t member) {
        return member < between && steps[member].dependsOn(steps[between]);
      };
      if (!members.contains(between) &&
          (isTaken[between] || llvm::any_of(llvm::make_first_range(members), isPassed)))
        return false;
    }
    return true;
  }

  bool isUsedOnlyHere(Value buffer) {
    return llvm::all_of(buffer.getUsers(), [&](Operation *user) {
      if (isa<ViewLikeOpInterface>(user))
        return isUsedOnlyHere(user->getResult(0));
      return llvm::any_of(llvm::make_second_range(members),
                          [&](const RowOp &member) { return member.op == user; });
    });
  }

  RowGroup finish() {
    RowGroup group{rows};
    for (auto &[number, op] : members) {
      isTaken[number] = true;
      group.ops.push_back(op);
    }
    anyAccess([&](const RowOp &op, const RowAccess &access) {
      View row = Footprint(b, op, access).row;
      bool isOneRun = row.rank() == 0 || (row.rank() == 1 && equals(row.strides[0], 1));
      if (access.writes && isOneRun && row.root.getDefiningOp<memref::AllocOp>() &&
          row.root.getParentBlock() == op.op->getBlock() && isUsedOnlyHere(row.root))
        group.temporaries[row.root] = b.product(row.sizes);
      return false;
    });
    return group;
  }

  LoopBuilder &b;
  std::vector<Step> steps;
  std::vector<bool> isTaken;
  /// The group being grown, by the numbers of its steps.
  std::map<size_t, RowOp> members;
  Indices rows;
};

} // namespace

std::optional<size_t> RowOp::axisOf(const RowAccess &access, size_t row) const {
  size_t axis = llvm::find(access.loops, rowLoops[row]) - access.loops.begin();
  if (axis == access.loops.size() || equals(access.view.sizes[axis], 1))
    return std::nullopt;
  return axis;
}

std::vector<RowGroup> findRowGroups(LoopBuilder &b, Block &block) {
  return GroupFinder(b, block).run();
}

} // namespace ferrule
