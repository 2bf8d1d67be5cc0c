#include "analysis/ControlFlow.h"
#include "analysis/Signature.h"
#include "ir/StorageMarks.h"
#include "loop/storage/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace ferrule {
#define GEN_PASS_DEF_VERIFYSTORAGEPASS
#include "loop/storage/Passes.h.inc"

namespace {

/// The most combinations of dimensions to try. Larger spaces are sampled evenly, corners included.
constexpr double kMostShapes = 4096;
/// With a dimension that has no bound, offsets vary too, so the run is replayed for each shape.
constexpr double kMostReplays = 8;
constexpr int64_t kSmallRange = 101;
constexpr int64_t kRequiredAlignment = 64;

/// What an index that is read from data is taken to be: far out of range, on either side.
constexpr int64_t kWildestData[] = {int64_t{1} << 60, -(int64_t{1} << 60)};

/// Runs the index arithmetic behind `value` with the symbolic dimensions set to `dims`, and with
/// `data` for each index that is read. A loop is in its last iteration, or its first if `data` is
/// negative.
Attribute evaluate(Value value, ArrayRef<int64_t> dims, int64_t data) {
  if (value.getDefiningOp<arith::IndexCastOp>())
    return IntegerAttr::get(value.getType(), data);
  if (scf::ForOp loop = scf::getForInductionVarOwner(value); loop && isControlFlow(loop)) {
    auto end = dyn_cast_or_null<IntegerAttr>(evaluate(loop.getUpperBound(), dims, data));
    return end ? IntegerAttr::get(value.getType(), data < 0 ? 0 : end.getInt() - 1) : Attribute();
  }
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    bool isDim = isa<func::FuncOp>(argument.getOwner()->getParentOp()) &&
                 argument.getArgNumber() < dims.size();
    return isDim ? IntegerAttr::get(value.getType(), dims[argument.getArgNumber()]) : Attribute();
  }
  Operation *op = value.getDefiningOp();
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands())
    if (!operands.emplace_back(evaluate(operand, dims, data)))
      return {};
  // Folding may rewrite an operation in place, so it gets a copy.
  Operation *copy = op->clone();
  SmallVector<OpFoldResult> results;
  bool folded = succeeded(copy->fold(operands, results)) && results.size() == 1;
  copy->erase();
  if (!folded)
    return {};
  return isa<Value>(results[0]) ? evaluate(cast<Value>(results[0]), dims, data)
                                : cast<Attribute>(results[0]);
}

std::vector<SmallVector<int64_t>> shapesToTry(ArrayRef<SymbolicDim> dims, double most) {
  auto samples = static_cast<int64_t>(
      std::max(2.0, std::pow(most, 1.0 / static_cast<double>(std::max<size_t>(1, dims.size())))));
  std::vector<SmallVector<int64_t>> shapes(1);
  for (const SymbolicDim &dim : dims) {
    int64_t count =
        static_cast<double>(shapes.size()) > most ? 1 : std::min(samples, dim.max - dim.min + 1);
    std::vector<SmallVector<int64_t>> longer;
    for (const SmallVector<int64_t> &shape : shapes)
      for (int64_t i = 0; i < count; ++i)
        longer.emplace_back(shape).push_back(dim.max - (dim.max - dim.min) * i /
                                                           std::max<int64_t>(1, count - 1));
    shapes = std::move(longer);
  }
  return shapes;
}

struct Extent {
  int64_t begin, end;
};

int64_t arenaBytes(memref::ViewOp view, ArrayRef<int64_t> dims) {
  MemRefType arena = view.getSource().getType();
  ArrayAttr slots = mark::kArenaSlots.of(view->getParentOfType<func::FuncOp>());
  if (arena.hasStaticShape() || !slots)
    return arena.hasStaticShape() ? arena.getNumElements() : 0;
  int64_t bytes = 0;
  for (AffineMap slot : slots.getAsValueRange<AffineMapAttr>())
    bytes += *llvm::max_element(
        slot.replaceDimsAndSymbols({}, getAffineConstantExprs(dims, view.getContext()), 0, 0)
            .getConstantResults());
  return bytes;
}

/// The bytes that `view` reaches at any of `shapes`.
FailureOr<Extent> measure(memref::ViewOp view, ArrayRef<SmallVector<int64_t>> shapes) {
  std::optional<int64_t> begin = getConstantIntValue(view.getByteShift());
  if (Attribute offset = shapes.size() == 1 ? evaluate(view.getByteShift(), shapes[0], 0) : nullptr)
    begin = cast<IntegerAttr>(offset).getInt();
  if (!begin || *begin < 0 || *begin % kRequiredAlignment != 0)
    return view.emitError("buffer has no constant, aligned offset in the arena");
  MemRefType type = view.getType();
  int64_t fixed = type.getElementType().isIndex() ? 8 : (type.getElementTypeBitWidth() + 7) / 8;
  for (int64_t size : type.getShape())
    fixed *= ShapedType::isDynamic(size) ? 1 : size;
  Extent extent{*begin, *begin};
  for (ArrayRef<int64_t> dims : type.hasStaticShape() ? shapes.take_front() : shapes) {
    for (int64_t data : kWildestData) {
      int64_t bytes = fixed;
      for (Value size : view.getSizes()) {
        auto known = dyn_cast_or_null<IntegerAttr>(evaluate(size, dims, data));
        if (!known)
          return view.emitError("buffer's size is not a function of the model's dimensions");
        bytes *= known.getInt();
      }
      extent.end = std::max(extent.end, *begin + bytes);
    }
  }
  int64_t arena = arenaBytes(view, shapes.front());
  if (extent.end > arena)
    return view.emitError() << "buffer ends at byte " << extent.end << " of an arena of " << arena;
  return extent;
}

/// The layer, or other operation of the function's body or of its control flow, that holds `op`.
Operation *stepOf(Operation *op) {
  while (!isa<func::FuncOp>(op->getParentOp()) && !isControlFlow(op->getParentOp()))
    op = op->getParentOp();
  return op;
}

void collectUsers(Value buffer, SetVector<Operation *> &users) {
  for (Operation *user : buffer.getUsers()) {
    if (isa<ViewLikeOpInterface>(user))
      collectUsers(user->getResult(0), users);
    else
      users.insert(stepOf(user));
  }
}

/// The steps of one run that takes both sides of each branch, and each loop twice. A loop that
/// holds others is repeated without repeating those again.
void trace(Block &block, SmallVector<Operation *> &steps, bool repeats = true) {
  for (Operation &op : block) {
    steps.push_back(&op);
    if (!isControlFlow(&op))
      continue;
    int passes = repeats && !isa<scf::IfOp>(op) ? 2 : 1;
    for (int pass = 0; pass < passes; ++pass)
      for (Region &region : op.getRegions())
        for (Block &nested : region)
          trace(nested, steps, repeats && pass == 0);
  }
}

/// Whether the marks let `result` take the bytes of `source` while one layer still reads them.
bool mayOverwrite(Operation *result, Operation *source,
                  const llvm::MapVector<Operation *, Extent> &buffers) {
  DenseI64ArrayAttr terms = result ? mark::kOverwrites.of(result) : nullptr;
  IntegerAttr number = mark::kOverwritten.of(source);
  return terms && number && terms[0] == number.getInt() &&
         buffers.lookup(result).begin + terms[1] <= buffers.lookup(source).begin;
}

/// Runs through the program. A step takes over the bytes of every buffer that it uses, and a buffer
/// that has lost bytes to another must not be used again until it is declared again.
LogicalResult replay(Block &body, const llvm::MapVector<Operation *, Extent> &buffers) {
  DenseMap<Operation *, SmallVector<Operation *>> usedBy;
  DenseMap<Operation *, SmallVector<Operation *>> declaredBy;
  for (Operation *buffer : llvm::make_first_range(buffers)) {
    declaredBy[mark::kHoldsInput.isOn(buffer) ? &body.front() : stepOf(buffer)].push_back(buffer);
    SetVector<Operation *> users;
    if (mark::kHoldsInput.isOn(buffer))
      usedBy[&body.front()].push_back(buffer);
    collectUsers(buffer->getResult(0), users);
    for (Operation *user : users)
      usedBy[user].push_back(buffer);
  }
  SetVector<Operation *> intact;
  DenseMap<Operation *, Operation *> overwrittenBy;
  SmallVector<Operation *> steps;
  trace(body, steps);
  for (Operation &step : llvm::make_pointee_range(steps)) {
    // A buffer that is declared again, in a loop, holds nothing yet that could be lost.
    for (Operation *buffer : declaredBy.lookup(&step)) {
      overwrittenBy.erase(buffer);
      intact.remove(buffer);
    }
    // A result that is new in a layer that works in place takes its bytes last.
    SmallVector<Operation *> used = usedBy.lookup(&step);
    auto *found = llvm::find_if(used, [&](Operation *buffer) {
      return mark::kInPlace.isOn(&step) && mark::kOverwrites.isOn(buffer) &&
             !intact.contains(buffer);
    });
    Operation *result = found == used.end() ? nullptr : *found;
    if (result)
      std::swap(*found, used.back());
    for (Operation *buffer : used) {
      Extent mine = buffers.lookup(buffer);
      intact.remove_if([&](Operation *other) {
        Extent theirs = buffers.lookup(other);
        bool overlaps = other->getOperand(0) == buffer->getOperand(0) &&
                        std::max(mine.begin, theirs.begin) < std::min(mine.end, theirs.end);
        return other != buffer && overlaps && overwrittenBy.insert({other, buffer}).second;
      });
      if (!overwrittenBy.contains(buffer))
        intact.insert(buffer);
    }
    for (Operation *buffer : used) {
      Operation *culprit = overwrittenBy.lookup(buffer);
      if (culprit && !(culprit == result && mayOverwrite(result, buffer, buffers))) {
        InFlightDiagnostic error = buffer->emitError("buffer is overwritten while it is live");
        error.attachNote(culprit->getLoc()) << "by this one";
        return error;
      }
    }
  }
  return success();
}

LogicalResult verifyAt(func::FuncOp entry, ArrayRef<SmallVector<int64_t>> shapes) {
  llvm::MapVector<Operation *, Extent> buffers;
  WalkResult measured = entry.walk([&](Operation *op) -> WalkResult {
    if (isa<memref::AllocOp>(op))
      return op->emitError("buffer has no place in the arena");
    auto view = dyn_cast<memref::ViewOp>(op);
    if (!view)
      return success();
    FailureOr<Extent> extent = measure(view, shapes);
    if (succeeded(extent))
      buffers[op] = *extent;
    return LogicalResult(extent);
  });
  return failure(measured.wasInterrupted() || failed(replay(entry.front(), buffers)));
}

LogicalResult verifyStorage(func::FuncOp entry) {
  FailureOr<Signature> signature =
      Signature::isPresent(entry) ? Signature::read(entry) : Signature();
  if (failed(signature))
    return failure();
  if (!signature->hasUnboundedDims())
    return verifyAt(entry, shapesToTry(signature->dims, kMostShapes));
  std::vector<SmallVector<int64_t>> shapes = shapesToTry(signature->dims, kMostReplays);
  for (SymbolicDim &dim : signature->dims)
    dim.max = std::min(dim.max, dim.min + kSmallRange);
  llvm::append_range(shapes, shapesToTry(signature->dims, kMostReplays));
  return success(llvm::all_of(shapes, [&](const SmallVector<int64_t> &shape) {
    return succeeded(verifyAt(entry, shape));
  }));
}

struct VerifyStorage : impl::VerifyStoragePassBase<VerifyStorage> {
  void runOnOperation() override {
    func::FuncOp entry = findEntry(getOperation());
    if (entry && failed(verifyStorage(entry)))
      signalPassFailure();
  }
};

} // namespace
} // namespace ferrule
